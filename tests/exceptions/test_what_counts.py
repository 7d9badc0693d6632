"""Each exception counts once, under its type and the stack that raised it."""

import asyncio
import contextlib
import gc
import importlib
import weakref
from concurrent.futures import ThreadPoolExecutor
from xml.parsers import expat

import pytest
from raising import COLUMN, NEEDS_MONITORING, by_label, counts, fail, profile_of
from support import ROOT, run_python

from ddprof_native import labels, set_trace_context

pytestmark = NEEDS_MONITORING


def raised_by(work):
    """By type and function."""

    def attempt():
        with contextlib.suppress(BaseException):
            work()

    found = counts(
        profile_of(attempt),
        lambda s: (s.labels["exception type"], s.frames[-1].name.rpartition(".")[2]),
    )
    return dict(found)


def source():
    raise EOFError


def through_frames(depth=10):
    try:
        return through_frames(depth - 1) if depth else source()
    finally:
        pass


def raised_again():
    try:
        source()
    except EOFError as error:
        try:
            raise error
        except EOFError:
            raise


def through_a_context_manager():
    @contextlib.contextmanager
    def manager():
        yield

    with manager(), contextlib.ExitStack():
        source()


def through_a_callback_of_c():
    sorted([1], key=lambda _: source())


def through_a_pool():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(source).result()


def through_a_task():
    async def child():
        source()

    async def parent():
        await asyncio.gather(asyncio.create_task(child()))

    asyncio.run(parent())


@pytest.mark.parametrize(
    "work",
    [
        through_frames,
        raised_again,
        through_a_context_manager,
        through_a_callback_of_c,
        through_a_pool,
        through_a_task,
    ],
)
def test_passing_on_is_not_raising(work):
    found = raised_by(work)
    assert {key: n for key, n in found.items() if key[0] == "EOFError"} == {
        ("EOFError", "source"): 1
    }


def test_a_constructor_that_the_interpreter_has_specialised():
    class Item:
        def __init__(self):
            raise KeyError

    def work():
        for _ in range(200):
            with contextlib.suppress(KeyError):
                Item()

    assert raised_by(work) == {("KeyError", "__init__"): 200}


@pytest.mark.parametrize(("is_cleared", "expected"), [(False, 1), (True, 5)])
def test_one_object_counts_again_only_once_its_traceback_is_cleared(is_cleared, expected):
    error = EOFError()

    def work():
        for _ in range(5):
            with contextlib.suppress(EOFError):
                raise error.with_traceback(None) if is_cleared else error

    assert raised_by(work) == {("EOFError", "work"): expected}


def test_a_cause_and_its_effect_are_two():
    def translate():
        try:
            source()
        except EOFError as error:
            raise ValueError from error

    assert raised_by(translate) == {("EOFError", "source"): 1, ("ValueError", "translate"): 1}


@pytest.mark.parametrize("is_in_handler", [True, False])
def test_they_are_two_also_if_the_effect_borrows_the_traceback(is_in_handler):
    def translate():
        try:
            source()
        except EOFError as error:
            if is_in_handler:
                raise ValueError().with_traceback(error.__traceback__) from None
            cause = error
        raise ValueError().with_traceback(cause.__traceback__.tb_next) from cause

    assert raised_by(translate) == {("EOFError", "source"): 1, ("ValueError", "translate"): 1}


def test_a_group_counts_once_however_it_is_split():
    def work():
        try:
            raise ExceptionGroup("both", [KeyError(), ValueError()])
        except* KeyError:
            pass

    assert raised_by(work) == {("ExceptionGroup", "work"): 1}


def test_an_error_from_c_has_the_line_that_called():
    def work():
        with contextlib.suppress(ValueError):
            int("x")

    [sample] = [s for s in profile_of(work).samples if s.values[COLUMN]]
    assert (sample.labels["exception type"], sample.values[COLUMN]) == ("ValueError", 1)
    assert sample.frames[-1].line == work.__code__.co_firstlineno + 2


def test_an_error_that_comes_with_traceback_entries_of_c_code():
    """pyexpat adds one, as all that Cython compiles does."""

    def parse():
        parser = expat.ParserCreate()
        parser.StartElementHandler = int
        parser.Parse("<a/>")

    with pytest.raises(TypeError) as caught:
        parse()
    assert caught.traceback[-1].name == "StartElement"
    assert raised_by(parse) == {("TypeError", "parse"): 1}


@pytest.mark.parametrize("expression", ["Undefined", "-'a'", "[*1]"])
def test_a_short_expression_does_not_pass_for_c_code(expression):
    """typing evaluates a bare name for each forward reference."""
    code = compile(expression, "expression", "eval")
    [((_, function), count)] = raised_by(lambda: eval(code)).items()
    assert (function, count) == ("<module>", 1)


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("import absent", ["ModuleNotFoundError"]),
        ("import absent.below", ["ModuleNotFoundError"]),
        ("__import__('absent')", ["ModuleNotFoundError"]),
        ("importlib.import_module('absent')", ["ModuleNotFoundError"]),
        ("import wants_absent", ["ModuleNotFoundError"]),
        ("from json import absent", ["ModuleNotFoundError", "ImportError"]),
        ("import misspelt", ["SyntaxError"]),
    ],
)
def test_a_failed_import_though_its_traceback_is_cut(statement, expected, tmp_path, monkeypatch):
    (tmp_path / "misspelt.py").write_text("def")
    (tmp_path / "wants_absent.py").write_text("import absent")
    monkeypatch.syspath_prepend(tmp_path)
    code = compile(statement, "importing", "exec")

    def work():
        for _ in range(5):
            with contextlib.suppress(ImportError, SyntaxError):
                exec(code, {"importlib": importlib})

    work()  # as the first search of a folder raises errors of its own
    found = by_label(profile_of(work))
    kinds = ("ModuleNotFoundError", "ImportError", "SyntaxError")
    assert {kind: found[kind] for kind in kinds if found[kind]} == dict.fromkeys(expected, 5)


def test_the_ends_of_iterations_and_generators_are_not_counted():
    class Empty:
        def __iter__(self):
            return self

        def __next__(self):
            raise StopIteration

        __aiter__ = __iter__

        async def __anext__(self):
            raise StopAsyncIteration

    def generator():
        try:
            yield
        finally:
            pass

    async def iterate():
        async for _ in Empty():
            pass

    def work():
        list(Empty())
        next(started := generator())
        started.close()
        with contextlib.suppress(StopIteration):
            iterate().send(None)
        source()

    assert raised_by(work) == {("EOFError", "source"): 1}


def test_an_exception_that_was_set_on_a_future_counts_where_it_is_awaited():
    async def main():
        future = asyncio.get_running_loop().create_future()
        future.get_loop().call_soon(future.set_exception, OSError())
        await asyncio.gather(wait(future), wait(future), return_exceptions=True)

    async def wait(future):
        await future

    assert raised_by(lambda: asyncio.run(main()))["OSError", "wait"] == 2


def test_a_timeout_is_a_cancellation_where_the_task_waited_and_then_an_error():
    async def main():
        async with asyncio.timeout(0):
            await asyncio.sleep(60)

    found = raised_by(lambda: asyncio.run(main()))
    assert {key: n for key, n in found.items() if "Cancel" in key[0] or "Time" in key[0]} == {
        ("asyncio.exceptions.CancelledError", "sleep"): 1,
        ("TimeoutError", "__aexit__"): 1,
    }


def test_the_recursion_limit_is_met_where_it_would_be():
    def descend(depth=0):
        try:
            return descend(depth + 1)
        except RecursionError as error:
            return depth, error.__context__

    depths = []
    profile = profile_of(lambda: depths.append(descend()))
    profile_of(lambda: depths.append(descend()), exceptions=False)
    assert depths[0] == depths[1]
    assert by_label(profile) == {"RecursionError": 1}


class Order:
    class Missing(Exception):
        pass


def test_names():
    class Local(Exception):
        pass

    def made(name, module):
        return type(name, (Exception,), {"__module__": module})

    names = {
        KeyError: "KeyError",
        expat.ExpatError: "xml.parsers.expat.ExpatError",
        Order.Missing: f"{__name__}.Order.Missing",
        Local: f"{__name__}.Local",
        made("Fehlgröße", "caf\udce9"): "caf\ufffd.Fehlgröße",
        made("NoModule", 7): "NoModule",
        made("", None): "<unnamed>",
        made("é" * 500, "m"): f"m.{'é' * 126}...",
    }
    profile = profile_of(lambda: [fail(kind=kind) for kind in names])
    assert by_label(profile) == dict.fromkeys(names.values(), 1)


def test_no_code_of_the_applications_runs_and_nothing_is_kept():
    calls = []

    def spy(self, *arguments):
        calls.append(arguments)
        raise AssertionError

    methods = dict.fromkeys(["__str__", "__repr__", "__getattribute__", "__eq__", "__hash__"], spy)
    kind = type("Meta", (type,), methods)("Nosy", (Exception,), methods | {"__module__": "app"})
    reference = weakref.ref(kind)

    def work():
        nonlocal kind
        fail(3, kind)
        kind = None
        gc.collect()
        assert reference() is None

    assert by_label(profile_of(work)) == {"app.Nosy": 3}
    assert calls == []


def test_labels_are_those_of_the_task_and_the_job():
    async def handle(tenant, span, times):
        with labels(tenant=tenant), set_trace_context(1, span):
            await asyncio.sleep(0)
            fail(times, ZeroDivisionError)
            await asyncio.to_thread(fail, 1, ZeroDivisionError)

    async def main():
        await asyncio.gather(
            asyncio.create_task(handle("acme", 7, 2), name="first"),
            asyncio.create_task(handle("zeta", 8, 3), name="second"),
        )

    profile = profile_of(lambda: asyncio.run(main()))
    keys = ("tenant", "span id", "task name", "origin task name")
    ours = profile.filter(labels={"exception type": "ZeroDivisionError"})
    assert counts(ours, lambda s: tuple(map(s.labels.get, keys))) == {
        ("acme", 7, "first", None): 2,
        ("acme", 7, None, "first"): 1,
        ("zeta", 8, "second", None): 3,
        ("zeta", 8, None, "second"): 1,
    }


def test_each_request_has_its_own_under_its_endpoint():
    httpx = pytest.importorskip("httpx")
    from starlette.applications import Starlette
    from starlette.exceptions import HTTPException
    from starlette.routing import Route

    async def user(request):
        raise HTTPException(404)

    async def main():
        transport = httpx.ASGITransport(Starlette(routes=[Route("/users/{id}", user)]))
        async with httpx.AsyncClient(transport=transport, base_url="http://test") as client:
            for number in range(20):
                assert (await client.get(f"/users/{number}")).status_code == 404

    profile = profile_of(lambda: asyncio.run(main()))
    ours = profile.filter(labels={"exception type": "starlette.exceptions.HTTPException"})
    assert by_label(ours, "trace endpoint") == {"GET /users/{id}": 20}
    assert list(by_label(ours, "request id").values()) == [1] * 20


@pytest.mark.slow
def test_real_libraries_agree_with_a_count_of_the_objects():
    run_python(ROOT / "tests/exceptions/real_libraries.py")
