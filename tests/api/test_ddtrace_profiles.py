"""A profile that the real ddtrace wrote opens. `make tracers` installs it."""

from oracles.pprof import Pprof
from reporting import collapsed_stacks, section
from support import dead_agent, run_code
from tracers import QUIET_DDTRACE, TRACERS, needs_tracers

from ddprof_native._data.pprof import files


@needs_tracers
def test_its_folder_opens_with_the_totals_that_protobuf_reads(command, tmp_path):
    source = """
        from ddtrace.profiling import Profiler
        profiler = Profiler()
        profiler.start()
        burn(0.5)
        profiler.stop()
    """
    with dead_agent() as url:
        env = QUIET_DDTRACE | {
            "DD_TRACE_AGENT_URL": url,
            "DD_PROFILING_OUTPUT_PPROF": tmp_path / "dd",
            "DD_PROFILING_ENABLE_CODE_PROVENANCE": "false",
            "PYTHONPATH": TRACERS,
        }
        run_code(source, env=env)
    contents = [path.read_bytes() for path in tmp_path.glob("*.pprof")]
    theirs = [Pprof.FromString(files._zstd().decompress(data)) for data in contents]

    for name in "cpu-time", "wall-time":
        column = [theirs[0].string_table[t.type] for t in theirs[0].sample_type].index(
            name.encode()
        )
        total = sum(sample.value[column] for each in theirs for sample in each.sample)
        out = command("report", tmp_path, "--type", name, "--format", "collapsed").out
        assert collapsed_stacks(out).total() == total > 0
    assert any(" burn " in row for row in section(command("report", tmp_path).out, "Hottest func"))
