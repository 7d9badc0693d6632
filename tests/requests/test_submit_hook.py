"""An application cannot tell that ThreadPoolExecutor.submit is hooked."""

import asyncio
import concurrent.futures
import contextvars
import copy
import functools
import gc
import inspect
import pickle
import sys
import threading
import traceback
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from sampling import burn_ticks, inside, label_values, wait_ticks
from support import TIMEOUT, run_code

from ddprof_native import record

pytestmark = pytest.mark.interpreter


def current_submit():
    return vars(ThreadPoolExecutor)["submit"]


@pytest.fixture(autouse=True)
def original():
    submit = current_submit()
    yield submit
    ThreadPoolExecutor.submit = submit


def in_task(function, *arguments):
    """Only a job that a task submits is wrapped."""

    async def main():
        asyncio.current_task().set_name("request")
        return function(*arguments)

    return asyncio.run(main())


def outcome(scenario):
    with ThreadPoolExecutor(max_workers=1) as pool:
        try:
            return in_task(scenario, pool)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            return repr(error), [(frame.name, frame.line) for frame in frames]


def echo(*args, **kwargs):
    return args, kwargs


def fail():
    raise KeyError("from the job")


def keywords_named_like_parameters(pool):
    return pool.submit(echo, fn=1, self=2).result()


def many_arguments(pool):
    return [pool.submit(echo, *range(n), a=1, b=2).result() for n in (11, 12, 13, 300)]


def unbound_call(pool):
    return ThreadPoolExecutor.submit(pool, echo, 1).result()


def no_callable(pool):
    return pool.submit()


def callable_by_keyword(pool):
    return pool.submit(fn=echo)


def not_callable(pool):
    return pool.submit(42).result()


def wrong_arguments(pool):
    return pool.submit(fail, 1).result()


def job_raises(pool):
    return pool.submit(fail).result()


def frames_under_the_job(pool):
    return [frame.name for frame in pool.submit(traceback.extract_stack).result()]


def submit_after_shutdown(pool):
    pool.shutdown()
    return pool.submit(echo)


def cancel_while_queued(pool):
    release, ran = threading.Event(), []
    pool.submit(release.wait, TIMEOUT)
    queued = pool.submit(ran.append, True)
    cancelled = queued.cancel()
    release.set()
    pool.shutdown()
    return cancelled, queued.cancelled(), ran, type(queued)


def context_of_the_job(pool):
    variable = contextvars.ContextVar("variable", default="unset")
    pool.submit(variable.set, "by an earlier job").result()
    variable.set("by the task")
    return pool.submit(variable.get).result()


def wait_by_keyword(pool):
    done, pending = concurrent.futures.wait(fs=[pool.submit(echo)])
    return len(done), len(pending)


def introspection(pool):
    return [
        (
            str(inspect.signature(submit)),
            inspect.getsource(submit),
            inspect.isroutine(submit),
            inspect.ismethod(submit),
            inspect.iscoroutinefunction(submit),
            [submit.__name__, submit.__qualname__, submit.__module__, submit.__doc__],
        )
        for submit in (ThreadPoolExecutor.submit, pool.submit)
    ], [repr(ThreadPoolExecutor.submit), pool.submit == pool.submit]


def pickling_and_copying(pool):
    submit = ThreadPoolExecutor.submit
    data = pickle.dumps(submit)
    return data, pickle.loads(data) is submit, copy.copy(submit) is copy.deepcopy(submit) is submit


def weak_references(pool):
    return weakref.WeakMethod(pool.submit)()(echo, 1).result()


def attributes_on_the_method(pool):
    """Tracers mark what they have instrumented like this."""
    ThreadPoolExecutor.submit.marked = True
    try:
        return pool.submit.marked
    finally:
        del ThreadPoolExecutor.submit.marked


def autospec_of_the_class(pool):
    fake = mock.create_autospec(ThreadPoolExecutor, instance=True)
    fake.submit(echo, 1)
    fake.submit.assert_called_once_with(echo, 1)
    return fake.submit()


def autospec_of_the_method(pool):
    with mock.patch.object(ThreadPoolExecutor, "submit", autospec=True) as fake:
        pool.submit(echo, 1)
    return fake.call_args == mock.call(pool, echo, 1), pool.submit(echo).result()


@pytest.mark.parametrize(
    "scenario",
    [
        keywords_named_like_parameters,
        many_arguments,
        unbound_call,
        no_callable,
        callable_by_keyword,
        not_callable,
        wrong_arguments,
        job_raises,
        frames_under_the_job,
        submit_after_shutdown,
        cancel_while_queued,
        context_of_the_job,
        wait_by_keyword,
        introspection,
        pickling_and_copying,
        weak_references,
        attributes_on_the_method,
        autospec_of_the_class,
        autospec_of_the_method,
    ],
)
def test_results_errors_and_tracebacks_are_the_same_with_the_hook(scenario, original):
    expected = outcome(scenario)
    with record():
        assert current_submit() is not original
        assert outcome(scenario) == expected


def origins_of_a_job(recording, pool_type=ThreadPoolExecutor):
    with pool_type() as pool:
        in_task(pool.submit, burn_ticks, recording).result()
    return label_values(inside(recording.stop(), burn_ticks), "origin task name")


def test_a_subclass_that_overrides_submit_is_linked(ddprof):
    class Pool(ThreadPoolExecutor):
        def submit(self, fn, /, *args):
            return super().submit(contextvars.copy_context().run, fn, *args)

    assert origins_of_a_job(ddprof, Pool) == {"request"}


def wrap_submit(seen):
    """Wraps submit and its callable as a tracer does, and notes the callables that it is given."""
    inner = current_submit()

    @functools.wraps(inner)
    def submit(self, fn, /, *args):
        seen.append(fn)
        return inner(self, functools.wraps(fn)(lambda: fn(*args)))

    ThreadPoolExecutor.submit = submit
    return submit


def test_a_wrapper_under_ours_sees_the_applications_callable_and_is_put_back():
    theirs = wrap_submit(seen := [])
    with record() as recording:
        assert origins_of_a_job(recording) == {"request"}

    [given] = seen
    assert (given.__qualname__, repr(given)) == ("burn_ticks", repr(burn_ticks))
    assert inspect.signature(given) == inspect.signature(burn_ticks)
    assert current_submit() is theirs


def test_a_wrapper_over_ours_outlasts_a_stop_and_a_new_start():
    with record() as first:
        theirs = wrap_submit(seen := [])
        assert origins_of_a_job(first) == {"request"}
    assert current_submit() is theirs
    with record() as second:
        assert origins_of_a_job(second) == {"request"}

    assert len(seen) == 2
    assert current_submit() is theirs


def test_a_hook_that_cannot_be_removed_goes_inert():
    wrap_submit(seen := [])
    with record():
        wrap_submit([])
        hook = current_submit().__wrapped__
    with ThreadPoolExecutor() as pool:
        in_task(hook, pool, echo).result()

    assert seen[0] is echo


def test_hooks_stay_until_the_last_recording_ends(original):
    callbacks = list(gc.callbacks)
    with record() as outer:
        with record():
            pass
        assert origins_of_a_job(outer) == {"request"}

    assert current_submit() is original
    assert gc.callbacks == callbacks


@pytest.mark.skipif(sys.version_info < (3, 14), reason="InterpreterPoolExecutor is new in 3.14")
def test_an_interpreter_pool_is_left_alone():
    result = run_code("""
        import asyncio, concurrent.futures, ddprof_native

        class Pool(concurrent.futures.InterpreterPoolExecutor):
            pass

        async def main():
            with Pool(1) as pool:
                print(await asyncio.get_running_loop().run_in_executor(pool, pow, 2, 10))

        with ddprof_native.record():
            asyncio.run(main())
    """)

    assert (result.stdout, result.stderr) == ("1024\n", "")


class Thing:
    def __call__(self, recording, argument):
        wait_ticks(recording, 5)
        return Thing()


def test_sampled_objects_die_without_the_collector(ddprof):
    watched = []

    def watch(thing):
        watched.append(weakref.ref(thing))
        return thing

    async def request():
        local = watch(Thing())
        watch(asyncio.current_task())
        watch(asyncio.get_running_loop().create_future())
        with watch(ThreadPoolExecutor()) as pool:
            watch(watch(pool.submit(local, ddprof, watch(Thing()))).result())

    gc.disable()
    try:
        asyncio.run(request())
        assert [reference() for reference in watched] == [None] * 7
    finally:
        gc.enable()


def test_a_queued_job_does_not_keep_its_task_alive(ddprof):
    release = threading.Event()

    def request(pool):
        pool.submit(release.wait, TIMEOUT)
        pool.submit(echo)
        return weakref.ref(asyncio.current_task())

    with ThreadPoolExecutor(max_workers=1) as pool:
        task = in_task(request, pool)()
        release.set()

    assert task is None


@pytest.mark.parametrize(
    "early", ["time", "asyncio", "concurrent.futures.thread", "asyncio, concurrent.futures.thread"]
)
def test_modules_may_be_imported_before_or_after_the_start(early):
    result = run_code(f"""
        import sys, {early}
        import ddprof_native

        def loaded():
            return {{"asyncio", "concurrent.futures.thread"}} & sys.modules.keys()

        async def main():
            await asyncio.create_task(asyncio.to_thread(burn, 0.1))

        before = loaded()
        with ddprof_native.record() as recording:
            assert loaded() == before
            import asyncio
            asyncio.run(main())

        jobs = recording.profile.filter(function="burn").samples
        waits = recording.profile.filter(function="to_thread", awaiting=True).samples
        print({{s.labels.get("origin task name") for s in jobs}})
        print({{s.labels.get("task name") for s in waits}})
    """)

    assert (result.stdout, result.stderr) == ("{'Task-2'}\n{'Task-2'}\n", "")


def test_starting_inside_a_task_leaves_no_trace_in_asyncio():
    result = run_code(
        """
        import asyncio, gc, sys, ddprof_native

        def state():
            loop = asyncio.get_running_loop()
            return loop, asyncio.current_task(), asyncio.all_tasks(), sys.get_asyncgen_hooks()

        async def main():
            before = state()
            with ddprof_native.record():
                assert state() == before
                task = asyncio.create_task(asyncio.sleep(0))
                await task
            gc.collect()
            print(task.get_name())

        asyncio.run(main())
        """,
        env={"PYTHONWARNINGS": "always"},
    )

    assert (result.stdout, result.stderr) == ("Task-2\n", "")


@pytest.mark.parametrize(
    "caller", ["next(start() for _ in [1])", "asyncio.run(outer())", "list(map(start, [1]))"]
)
def test_the_first_start_may_come_from_any_kind_of_frame(caller):
    """Only the first one checks the readers against its own stack."""
    result = run_code(f"""
        import asyncio, ddprof_native

        def start(_=None):
            with ddprof_native.record() as recording:
                pass
            print(bool(recording.profile.filter(function="start").samples))

        async def inner():
            start()

        async def outer():
            await inner()

        {caller}
    """)

    assert (result.stdout, result.stderr) == ("True\n", "")
