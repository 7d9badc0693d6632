"""Reads a push request, refusing what a Pyroscope server with default limits would refuse."""

import collections
import gzip
import re
import uuid

from oracles.pprof import Pprof, message_class

PUSH_PATH = "/push.v1.PusherService/Push"
PushRequest = message_class(
    "proto3",
    {
        "PushRequest": "series:Series*",
        "Series": "labels:LabelPair* samples:RawSample*",
        "LabelPair": "name:string value:string",
        "RawSample": "raw_profile:bytes id:string",
    },
)

Series = collections.namedtuple("Series", "labels types period samples size start_ms")
Sample = collections.namedtuple("Sample", "names labels values")


def read_request(request):
    """Each profile, with its types spelt as in a query."""
    assert request.path.endswith(PUSH_PATH)
    assert request.headers["Content-Type"] == "application/proto"
    found = [read_series(series) for series in PushRequest.FromString(request.content).series]
    assert found and sum(series.size for series in found) <= 2 << 20  # the rate limiter's burst
    return found


def _checked(labels):
    assert len(dict(labels)) == len(labels) <= 30
    for name, value in labels:
        assert re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.]{0,1023}", name)  # a dot becomes _
        assert 0 < len(value.encode()) <= 2048
    return dict(labels)


def read_series(series):
    [raw] = series.samples
    labels = _checked([(pair.name, pair.value) for pair in series.labels])
    assert labels["service_name"] and (not raw.id or uuid.UUID(raw.id))
    is_gzipped = raw.raw_profile.startswith(b"\x1f\x8b")
    content = gzip.decompress(raw.raw_profile) if is_gzipped else raw.raw_profile
    profile = Pprof.FromString(content)
    assert len(content) <= 4 << 20 and len(profile.sample) <= 16000

    strings = [each.decode() for each in profile.string_table]
    period = f"{strings[profile.period_type.type]}:{strings[profile.period_type.unit]}"
    types = [
        f"{labels['__name__']}:{strings[each.type]}:{strings[each.unit]}:{period}"
        for each in profile.sample_type
    ]
    assert strings[0] == "" and "-" not in "".join(types)
    functions = {each.id: strings[each.name] for each in profile.function}
    names = {each.id: functions[each.line[0].function_id] for each in profile.location}
    assert 0 not in functions and 0 not in names

    samples = []
    for sample in profile.sample:
        own = [(strings[label.key], strings[label.str]) for label in sample.label]
        _checked(own)
        assert len(labels | dict(own)) <= 30 and len(sample.location_id) <= 1000
        assert re.fullmatch(r"[0-9a-f]{16}", dict(own).get("span_id", "0" * 16))
        values = dict(zip(types, sample.value, strict=True))
        stack = tuple(map(names.__getitem__, sample.location_id[::-1]))
        samples.append(Sample(stack, dict(own), values))
    return Series(labels, types, profile.period, samples, len(content), profile.time_nanos // 10**6)
