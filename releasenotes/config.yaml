default_branch: main
