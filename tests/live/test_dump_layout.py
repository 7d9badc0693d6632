"""What `dump` makes of answers that are written out here, in the form of src/sampler/dump.h."""

import json
import re
import threading
from types import SimpleNamespace

import pytest
from support import TIMEOUT

from ddprof_native._commands import CommandError
from ddprof_native._commands.live import connection

LIBRARY = "/usr/lib/python3.12/asyncio/x.py"


class Answer:
    """A stack is written `main:3 lib/run`, of which the second is a library's function."""

    def __init__(self):
        names = "frames", "stacks", "requests", "threads", "tasks", "locks", "deadlocks"
        self.fields = {name: [] for name in names} | {"pid": 1, "unread": 0}
        self._stacks = {}

    def add(self, name, item):
        self.fields[name].append(item)
        return len(self.fields[name]) - 1

    def thread(self, number, name, stack, state="blocked", task=0, **place):
        self.add("threads", [number, 1000 + number, name, state, task, *self._at(stack, **place)])

    def task(self, number, stack, parent=0, thread=1, name=None, kind="asyncio", **place):
        name = name or f"Task-{number}"
        self.add("tasks", [number, name, kind, thread, parent, *self._at(stack, **place)])

    def _at(self, stack, request=None, lock=-1, deadlock=0, ms=-1):
        if stack and stack not in self._stacks:
            self._stacks[stack] = self.add("stacks", list(map(self._frame, stack.split())))
        request = self.add("requests", request) if request else -1
        return self._stacks.get(stack, -1), request, lock, deadlock, ms

    def _frame(self, word):
        name, _, line = word.removeprefix("lib/").partition(":")
        file = LIBRARY if word.startswith("lib/") else "app.py"
        return self.add("frames", [name, "app", file, int(line or 1)])


@pytest.fixture
def dump(command, monkeypatch):
    """Each answer is that of one process, from pid 7. It may be a function that gives it."""

    def run(*answers, options=(), status=0):
        def answer(process):
            each = answers[process.pid - 7]
            return json.loads(json.dumps((each() if callable(each) else each).fields))

        found = [SimpleNamespace(pid=7 + n, command="python app.py") for n in range(len(answers))]
        monkeypatch.setattr(connection, "find", lambda pid: found)
        monkeypatch.setattr(connection, "dump", answer)
        monkeypatch.setattr("locale.getencoding", lambda: "UTF-8")
        return command("dump", 7, *options, status=status)

    return run


def with_a_loop():
    answer = Answer()
    answer.thread(1, "MainThread", "main", ms=0)
    return answer


def stuck():
    answer = Answer()
    answer.add("locks", ["b", [[3, 0]]])
    answer.add("locks", ["a", [[2, 0]]])
    answer.add("locks", ["limit", []])
    answer.add("deadlocks", [[[2, 0], "waits for b"], [[3, 0], "waits for a"]])
    answer.thread(1, "MainThread", "main:9 lib/run handle:4", "running", task=10, ms=900)
    answer.thread(2, "left", "ab:5", lock=0, deadlock=1, ms=7_500_000, request=[5, "GET /a", 900])
    answer.thread(3, "right", "ba:8", lock=1, deadlock=1, ms=125_000)
    for n in range(4):
        answer.thread(4 + n, f"pool_{n}", "lib/work", ms=1000 * (n + 1))
    answer.thread(8, "behind", "ba:7", lock=0, ms=10)
    answer.task(10, None)
    for n in range(2):
        answer.task(11 + n, "fetch:7 lib/acquire", 10, lock=2, request=[6 + n, "GET /b", 50 + n])
    answer.task(13, "late:2", thread=0)
    answer.fields["unread"] = 2
    return answer


def test_the_text_has_deadlocks_first_and_then_the_tree(dump):
    expected = """\
Deadlock 1 in process 7, for 2 min 5 s
  thread "left" (2) in ab (app.py:5) for GET /a
    waits for the lock b, held by thread "right" (3)
  thread "right" (3) in ba (app.py:8)
    waits for the lock a, held by thread "left" (2)

Process 7: 8 threads and 4 tasks  python app.py
├─ thread "MainThread" (1)  running in task "Task-10"; here for 900 ms
│  │ nothing else on its event loop can run meanwhile
│  │   main  app.py:9
│  │   run  asyncio/x.py:1
│  │   handle  app.py:4
│  └─ task "Task-10"  running, with its frames in the thread's stack
│     └─ 2 tasks  "Task-11" and "Task-12"
│          waiting for the lock limit, whose holder is unknown
│          2 requests GET /b; the oldest is id 7, 51 ms old
│            fetch  app.py:7
│            acquire  asyncio/x.py:1
├─ thread "left" (2)  blocked; here for 2 h 5 min
│    in deadlock 1
│    waiting for the lock b
│      held by thread "right" (3) in ba (app.py:8)
│    holding the lock a
│    request GET /a; id 5, 900 ms old
│      ab  app.py:5
├─ thread "right" (3)  blocked; here for 2 min 5 s
│    in deadlock 1
│    waiting for the lock a
│      held by thread "left" (2) in ab (app.py:5) for GET /a
│    holding the lock b
│      ba  app.py:8
├─ 4 threads  "pool_0", "pool_1", "pool_2" and 1 more; blocked; here for 1.0 s to 4.0 s
│      work  asyncio/x.py:1
├─ thread "behind" (8)  blocked
│    waiting for the lock b
│      held by thread "right" (3) in ba (app.py:8), in deadlock 1
│      ba  app.py:7
└─ In no running loop
   └─ task "Task-13"
          late  app.py:2
Not shown: 2 of its threads and tasks moved too fast to be read, or were beyond a limit
"""
    assert dump(stuck()).out == expected


def test_the_json_names_every_field(dump):
    whole = json.loads(dump(stuck(), options=["--json"]).out)
    [process] = whole.pop("processes")

    assert whole == {"version": 1, "errors": []}
    assert (process["pid"], process["command"], process["unread"]) == (7, "python app.py", 2)
    assert process["deadlocks"] == [
        {
            "number": 1,
            "members": [
                {"thread": 2, "task": None, "name": "left", "wait": "waits for b"},
                {"thread": 3, "task": None, "name": "right", "wait": "waits for a"},
            ],
        }
    ]
    assert process["locks"][1:] == [
        {"name": "a", "holders": [{"thread": 2, "task": None, "name": "left"}]},
        {"name": "limit", "holders": []},
    ]
    assert process["threads"][1] == {
        "native_id": 2,
        "ident": 1002,
        "name": "left",
        "state": "blocked",
        "running_task": None,
        "stack": 1,
        "waits_for_lock": 0,
        "deadlock": 1,
        "request": {"id": 5, "endpoint": "GET /a", "age_ms": 900},
        "unmoved_ms": 7_500_000,
    }
    assert process["tasks"][0] == {
        "id": 10,
        "name": "Task-10",
        "kind": "asyncio",
        "thread": 1,
        **dict.fromkeys(("parent", "stack", "request", "waits_for_lock", "deadlock", "unmoved_ms")),
    }
    assert process["stacks"][1] == [
        {"function": "ab", "module": "app", "file": "app.py", "line": 5}
    ]


def test_a_holder_stands_apart_from_the_tasks_that_are_like_it(dump):
    answer = with_a_loop()
    answer.add("locks", ["limit", [[1, 60]]])
    for n in range(10, 110):
        answer.task(n, "poll")
    answer.task(200, "fetch", lock=0)
    out = dump(answer).out

    assert "99 tasks" in out
    assert 'task "Task-60"\n   │    holding the lock limit\n' in out
    assert 'held by task "Task-60" in poll (app.py:1)' in out


@pytest.mark.parametrize("stacks", [["f"], ["f", "g"]])
@pytest.mark.parametrize("first_parent", [0, 5009, 999_999], ids=["chain", "cycle", "unread"])
def test_thousands_of_generations_take_a_few_lines(stacks, first_parent, dump):
    answer = with_a_loop()
    for n in reversed(range(10, 5010)):
        answer.task(n, stacks[n % len(stacks)], n - 1 if n > 10 else first_parent)
    out = dump(answer).out

    assert out.count(f"─ {5000 // len(stacks):,} tasks") == len(stacks)
    assert "stand under others of them" in out
    assert ("form a cycle" in out) == (first_parent == 5009)
    assert len(out.splitlines()) < 12


def test_a_task_under_a_cycle_or_under_itself_is_shown_once(dump):
    answer = with_a_loop()
    answer.task(10, "below", 11)
    answer.task(11, "one", 12)
    answer.task(12, "other", 11)
    answer.task(13, "itself", 13)
    out = dump(answer).out

    assert [out.count(f'task "Task-{n}"\n') for n in range(10, 14)] == [1] * 4
    assert out.index("Task-11") < out.index("Task-10")


def test_a_deep_tree_of_different_stacks_keeps_its_lines_short(dump):
    answer = with_a_loop()
    for n in range(1, 1500):
        answer.task(n, f"f{n}", n - 1)
    lines = dump(answer).out.splitlines()

    assert lines[-1].endswith("f1499  app.py:1")
    assert max(map(len, lines)) < 100


def test_libraries_and_recursion_are_folded(dump):
    answer = Answer()
    library = " ".join(f"lib/l{n}" for n in range(8))
    answer.thread(
        1, "MainThread", f"main {library} walk walk walk {'odd even ' * 4} {library}", ms=0
    )

    folded = [line.strip().partition("  ")[0] for line in dump(answer).out.splitlines()[2:]]
    assert folded == [
        *("main", "l0", "... 7 frames in asyncio", "walk (3 times)"),
        *("odd", "even", "... those 2 frames, 4 times in all"),
        *("l0", "... 4 frames in asyncio", "l5", "l6", "l7"),
    ]
    assert dump(answer, options=["--no-fold"]).out.count("asyncio/x.py") == 16


def test_deadlocks_in_the_same_places_are_shown_once(dump):
    answer = with_a_loop()
    for number, stack in enumerate(["often", "often", "rare", "often"], 1):
        answer.add("deadlocks", [[[1, 10 + number], "awaits itself"]])
        answer.task(10 + number, stack, deadlock=number)
    titles = [line for line in dump(answer).out.splitlines() if line.startswith("Deadlock")]

    assert titles == [
        "Deadlock 1 in process 7, and 2 more in the same places",
        "Deadlock 3 in process 7",
    ]


def test_only_the_first_of_the_idle_workers_is_shown(dump):
    idle, serving = with_a_loop(), Answer()
    serving.thread(1, "MainThread", "main", request=[1, "GET /", 5])
    out = dump(idle, serving, idle, serving, idle).out

    assert re.findall(r"Process (\d+):", out) == ["7", "8", "10"]
    assert "Processes 9 and 11 have the same stacks as process 7.\n" in out


def test_names_stay_text(dump):
    name = 'a\x1b[2J\x9b"\\\u202e\udc80'
    answer = Answer()
    answer.add("locks", [name, [[1, 10]]])
    answer.add("deadlocks", [[[1, 0], name]])
    answer.thread(1, name + "\n", name, name, lock=0, request=[1, name, 5])
    answer.task(10, name, name=name, kind=name)

    assert dump(answer).out.replace("\n", "").isprintable()
    out = dump(answer, options=["--json"]).out
    assert out.isascii()
    assert json.loads(out)["processes"][0]["tasks"][0]["name"] == name


def test_workers_are_asked_at_once_and_one_that_fails_hides_no_other(dump):
    together = threading.Barrier(3, timeout=TIMEOUT)

    def answers():
        together.wait()
        return stuck()

    def fails():
        together.wait()
        raise CommandError("process 8 does not answer")

    result = dump(answers, fails, answers, status=1)
    assert result.err == "ddprof-native: process 8 does not answer\n"
    assert result.out.index("Deadlock 1 in process 9") < result.out.index("Process 7:")

    whole = json.loads(dump(answers, fails, answers, options=["--json"], status=1).out)
    assert [each["pid"] for each in whole["processes"]] == [7, 9]
    assert whole["errors"] == [{"pid": 8, "message": "process 8 does not answer"}]


@pytest.mark.parametrize("options", [[], ["--json"]])
@pytest.mark.parametrize("change", [{"frames": 3}, {"tasks": [[1, 2]]}, {"requests": []}])
def test_an_answer_of_another_shape_gives_one_line(change, options, dump):
    answer = stuck()
    answer.fields |= change
    result = dump(answer, options=options, status=2)

    assert (result.out, result.err.count("\n")) == ("", 1)
    assert "cannot understand" in result.err
