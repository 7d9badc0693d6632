import gzip
import os
import random
import stat
from dataclasses import replace

import pytest
from oracles.pprof import Pprof, UnpackedPprof, small_pprof
from random_profiles import random_profile

from ddprof_native import Frame, Profile, Sample
from ddprof_native._data.model import Header
from ddprof_native._data.pprof import files, reader

CPU_AND_WALL = Header(units={"cpu-time": "nanoseconds", "wall-time": "nanoseconds"})


def sample(stack, cpu=0, wall=0, labels=None):
    frames = tuple(map(Frame, stack.split()))
    return Sample(frames, {"cpu-time": cpu, "wall-time": wall}, labels or {})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "some.pprof"


@pytest.fixture
def load(path):
    def write_and_load(content):
        path.write_bytes(content if isinstance(content, bytes) else content.SerializeToString())
        return Profile.load(path)

    return write_and_load


@pytest.mark.parametrize("seed", range(25))
def test_a_saved_profile_loads_unchanged(seed, path):
    original = random_profile(seed)
    original.save(path)
    loaded = Profile.load(path)
    assert loaded.samples == original.samples
    assert loaded._header.label_units["size"] == "bytes"
    assert replace(loaded._header, label_units={}) == replace(original._header, label_units={})


@pytest.mark.parametrize("seed", range(10))
def test_protobuf_reads_what_we_write_and_we_read_what_it_writes(seed, path, load):
    original = random_profile(seed)
    original.save(path)
    raw = gzip.decompress(path.read_bytes())
    theirs = Pprof.FromString(raw)

    functions = {f.id: theirs.string_table[f.name].decode() for f in theirs.function}
    names = {place.id: functions[place.line[0].function_id] for place in theirs.location}
    assert [([names[i] for i in s.location_id], list(s.value)) for s in theirs.sample] == [
        ([f.name for f in reversed(s.frames)], list(s.values.values())) for s in original.samples
    ]
    header = original._header
    assert (theirs.period, theirs.time_nanos) == (header.period, header.start_ns)
    assert theirs.duration_nanos == header.duration_ns
    assert tuple(theirs.string_table[i].decode() for i in theirs.comment) == header.comments
    assert load(theirs).samples == original.samples
    assert load(UnpackedPprof.FromString(raw)).samples == original.samples


def test_frames_come_root_first_with_their_module(load):
    frames = (Frame("main"), Frame("Cart.total", "cart.py", 12, 4, 10, "shop.cart"))
    assert load(small_pprof()).samples == [Sample(frames, {"cpu-time": 7}, {"tenant": "acme"})]


def test_inlined_calls_bare_addresses_and_unknown_fields_are_read(load):
    message = small_pprof()
    message.location[1].line.add(function_id=1, line=3)
    message.location.add(id=5, address=0xBEEF, mapping_id=9)
    message.sample[0].location_id[:] = [5, 700]
    unknown = b"\xf8\x07\x01" + b"\xa1\x06" + bytes(8) + b"\xa5\x06" + bytes(4)
    [only] = load(message.SerializeToString() + unknown).samples
    assert [frame.name for frame in only.frames] == ["main", "Cart.total", "0xbeef"]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda m: m.string_table.insert(0, b"x"), "does not start with an empty string"),
        (lambda m: m.function.add(id=2, name=99), "string 99 is missing"),
        (lambda m: m.function.add(id=900), "function has the repeated id 900"),
        (lambda m: m.location.add(id=0), "location has the reserved id 0"),
        (lambda m: m.mapping.add(id=0), "mapping has the reserved id 0"),
        (lambda m: m.location[0].line.add(function_id=5), "function 5 is missing"),
        (lambda m: m.sample[0].location_id.append(5), "location 5 is missing"),
        (lambda m: m.sample[0].value.append(5), "2 values for 1 sample types"),
        (lambda m: m.sample.add(), "0 values for 1 sample types"),
        (lambda m: m.sample.add(value=[1] * 99), "99 values for 1 sample types"),
        (lambda m: m.sample[0].label.add(key=-1, num=1), "is missing"),
        (lambda m: m.ClearField("sample_type"), "no sample type"),
        (lambda m: m.sample_type.add(type=1), "sample type is repeated"),
    ],
)
def test_an_invalid_profile_is_refused_with_the_cause(damage, cause, load):
    message = small_pprof()
    damage(message)
    with pytest.raises(ValueError, match=f"some.pprof: .*{cause}"):
        load(message)


VALID = small_pprof().SerializeToString()
PADDED = VALID + Pprof(string_table=[bytes(2 << 20)]).SerializeToString()
ZSTD = files._zstd()
BAD_FILES = {
    "empty": (b"", "empty"),
    "empty inside": (gzip.compress(b""), "empty"),
    "cut gzip": (gzip.compress(VALID)[:-9], "cut short"),
    "bad checksum": (gzip.compress(VALID)[:-8] + bytes(8), "damaged gzip"),
    "bad gzip body": (gzip.compress(VALID, 0).replace(VALID, bytes(len(VALID))), "damaged gzip"),
    "cut raw": (VALID[:-1], "runs past the end"),
    "json": (b'{"profile": []}', "not a pprof profile"),
    "png": (b"\x89PNG\r\n\x1a\n" + bytes(30), "not a pprof profile"),
    "cut zstd": (ZSTD.compress(VALID)[:-9], "cut short"),
    "bad zstd": (b"\x28\xb5\x2f\xfd" + b"\xff" * 20, "damaged zstd"),
    "lz4": (b"\x04\x22\x4d\x18" + bytes(9), "lz4 -d"),
    "endless number": (b"\x48" + b"\xff" * 99, "longer than 64 bits"),
    "joined": (VALID + b"\x48\x01\x48\x02", "joined end to end"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_gives_one_line_naming_it_and_the_cause(name, load):
    content, cause = BAD_FILES[name]
    with pytest.raises(ValueError, match=rf"\A\S*some.pprof: .*{cause}.*\Z"):
        load(content)


@pytest.mark.parametrize("seed", range(5))
def test_random_damage_never_gives_any_error_but_value_error(seed):
    rng = random.Random(seed)
    refused = 0
    for _ in range(500):
        data = bytearray(VALID)
        for _ in range(rng.randint(1, 3)):
            start = rng.randrange(len(data))
            data[start : start + rng.randint(0, 2)] = rng.randbytes(rng.randint(0, 2))
        try:
            reader.decode(bytes(data))
        except ValueError:
            refused += 1
    assert 0 < refused < 500


@pytest.mark.parametrize(
    ("limit", "value", "content", "cause"),
    [
        ("MAX_BYTES", 1 << 20, PADDED, "the file is over the limit of 1 MiB"),
        ("MAX_BYTES", 1 << 20, gzip.compress(bytes(3 << 20)), "the unpacked size is over"),
        ("MAX_BYTES", 1 << 20, ZSTD.compress(PADDED), "the unpacked size is over"),
        ("MAX_ENTRIES", 5, VALID, "over the limit of 5 samples"),
        ("MAX_FRAMES", 1, VALID, "over the limit of 1 frames"),
        ("MAX_SAMPLE_TYPES", 0, VALID, "over the limit of 0 sample types"),
    ],
    ids=["file", "gzip", "zstd", "entries", "frames", "types"],
)
def test_each_limit_is_enforced_and_named(limit, value, content, cause, load, monkeypatch):
    monkeypatch.setattr(files if limit == "MAX_BYTES" else reader, limit, value)
    with pytest.raises(ValueError, match=f"some.pprof: {cause}"):
        load(content)


@pytest.mark.parametrize("table", ["lines", "comments"])
def test_entries_inside_one_field_count_against_the_limit(table, load, monkeypatch):
    monkeypatch.setattr(reader, "MAX_ENTRIES", 50)
    message = small_pprof()
    assert load(message).samples
    if table == "lines":
        message.location.add(id=5, line=[{"function_id": 1}] * 50)
    else:
        message.comment.extend([1] * 51)
    with pytest.raises(ValueError, match="over the limit of 50 samples and table entries"):
        load(message)


def test_loading_several_files_merges_samples_types_and_times(tmp_path):
    first = replace(CPU_AND_WALL, start_ns=50, duration_ns=10, period=3, comments=("a",))
    second = Header(units={"cpu-time": "nanoseconds"}, start_ns=20, duration_ns=5, period=4)
    Profile(first, [sample("a", cpu=1, wall=2)]).save(tmp_path / "1")
    Profile(second, [Sample((Frame("b"),), {"cpu-time": 10}, {})]).save(tmp_path / "2")

    merged = Profile.load(tmp_path / "1", tmp_path / "2")
    assert merged.samples == [sample("a", cpu=1, wall=2), sample("b", cpu=10)]
    assert merged._header == replace(first, start_ns=20, duration_ns=15, period=4)


@pytest.mark.parametrize(
    ("units", "cause"), [({"cpu-time": "ticks"}, "in 'ticks'"), ({"x": "y"}, "no sample type")]
)
def test_files_that_measure_different_things_do_not_merge(units, cause, tmp_path):
    Profile(CPU_AND_WALL, []).save(tmp_path / "ours")
    Profile(Header(units=units), []).save(tmp_path / "theirs")
    with pytest.raises(ValueError, match=f"theirs: .*{cause}"):
        Profile.load(tmp_path / "ours", tmp_path / "theirs")


SHOP = Profile(
    CPU_AND_WALL,
    [
        sample("main render", wall=1, labels={"thread state": "running", "tenant": "acme"}),
        sample("main render io", wall=2, labels={"thread state": "awaiting", "tenant": "acme"}),
        sample("main render_all", wall=4, labels={"thread state": "native", "tenant": "zed"}),
        sample("main", wall=8, labels={"thread state": "blocked"}),
        sample("<unreadable>", wall=16, labels={"thread state": "running"}),
    ],
)


@pytest.mark.parametrize(
    ("conditions", "wall"),
    [
        ({}, 31),
        ({"function": "render"}, 3),
        ({"function": "absent"}, 0),
        ({"labels": {"tenant": "acme"}}, 3),
        ({"labels": {"tenant": "acme", "thread state": "native"}}, 0),
        ({"awaiting": True}, 2),
        ({"awaiting": False}, 29),
        ({"function": "render", "labels": {"tenant": "acme"}, "awaiting": False}, 1),
    ],
)
def test_filter_keeps_what_meets_every_condition(conditions, wall):
    assert SHOP.filter(**conditions).total("wall-time") == wall


def test_misuse_is_named():
    with pytest.raises(KeyError, match=r"alloc-space.*cpu-time"):
        SHOP.total("alloc-space")
    with pytest.raises(TypeError, match="function must be a str"):
        SHOP.filter(function=sample)
    with pytest.raises(TypeError, match="at least one path"):
        Profile.load()


@pytest.mark.parametrize(
    ("skip_idle", "calls"), [(False, [1, 2, 4, 8, "failed"]), (True, [1, 4, "failed"])]
)
def test_replay_feeds_a_collector(skip_idle, calls):
    class Calls(list):
        def collect(self, sample):
            self.append(sample.values["wall-time"])

        def collect_failed_sample(self):
            self.append("failed")

    SHOP.replay(collector := Calls(), skip_idle=skip_idle)
    assert collector == calls


def test_save_replaces_the_file_whole_and_follows_a_link(path):
    path.write_bytes(b"before")
    (link := path.with_name("link")).symlink_to(path)
    with path.open("rb") as opened:
        SHOP.save(link)
        assert opened.read() == b"before"
    assert Profile.load(path).samples == SHOP.samples
    assert sorted(path.parent.iterdir()) == [link, path]


def test_save_writes_into_a_pipe_and_does_not_replace_it(path):
    os.mkfifo(path)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        SHOP.save(path)
        assert list(reader.decode(pipe.read()).samples()) == SHOP.samples
    assert stat.S_ISFIFO(path.stat().st_mode)


def test_a_failed_save_names_the_file(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent/out\.pprof"):
        SHOP.save(tmp_path / "absent" / "out.pprof")


@pytest.mark.parametrize("size", [1, 7, 64])
def test_a_field_may_be_split_between_any_two_pieces(size, path, monkeypatch):
    original = random_profile(size)
    original.save(path)
    monkeypatch.setattr(files, "_CHUNK", size)
    assert Profile.load(path).samples == original.samples


def test_a_sample_type_may_come_after_the_samples(load):
    message = small_pprof()
    message.string_table.append(b"end_timestamp_ns")
    message.sample[0].value.append(5)
    samples = Pprof(sample=message.sample).SerializeToString()
    message.ClearField("sample")
    late = Pprof(sample_type=[{"type": 7, "unit": 2}]).SerializeToString()
    [only] = load(message.SerializeToString() + samples + late).samples
    assert only.values == {"cpu-time": 7, "tenant": 5}


def test_a_total_may_need_over_64_bits(load, path):
    Profile(CPU_AND_WALL, [sample("a", cpu=2**63 - 1, wall=-(2**63))] * 5).save(path)
    table = Profile.load(path)._table()
    assert table.by_stack("cpu-time") == [5 * (2**63 - 1)]
    assert table.by_labels("wall-time") == [-5 * 2**63]


def test_a_loaded_profile_filters_alike_before_and_after_its_samples_are_asked_for(path):
    SHOP.save(path)
    conditions = {"function": "render", "labels": {"tenant": "acme"}, "awaiting": False}
    loaded = Profile.load(path)
    assert loaded.filter(**conditions).samples == SHOP.filter(**conditions).samples != []
    del loaded.samples[0]
    assert (loaded.total("wall-time"), loaded.filter(**conditions).samples) == (30, [])
