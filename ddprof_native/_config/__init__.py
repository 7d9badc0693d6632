"""Settings, and what follows from them: destinations, routes and the process's identity."""
