"""Reads an OTLP request with the official classes, and holds it to every rule of profiles.proto,
the recommendations included."""

import collections
import dataclasses

from opentelemetry.proto.collector.profiles.v1development.profiles_service_pb2 import (
    ExportProfilesServiceRequest,
)

TABLES = ("mapping", "location", "function", "link", "string", "attribute", "stack")

Sample = collections.namedtuple("Sample", "frames attributes link value")
Frame = collections.namedtuple("Frame", "name system_name file first_line line column type")


@dataclasses.dataclass
class Profile:
    unit: str
    period: tuple
    start: int
    duration: int
    samples: list


@dataclasses.dataclass
class Export:
    resource: dict
    scope: tuple
    links: list
    profiles: dict  # by type, in the order of the request


def read_request(request):
    assert request.headers["Content-Type"] == "application/x-protobuf"
    return decode(request.content)


def decode(content):
    message = ExportProfilesServiceRequest.FromString(content)
    message.DiscardUnknownFields()
    # So no field is unknown, none has the wrong wire type, and no singular one comes twice.
    assert message.ByteSize() == len(content) <= 64 << 20

    dictionary = _Dictionary(message.dictionary)
    [resource] = message.resource_profiles
    [scope] = resource.scope_profiles
    profiles = dict(map(dictionary.profile, scope.profiles))
    ids = {profile.profile_id for profile in scope.profiles}
    assert len(profiles) == len(ids) == len(scope.profiles) > 0
    assert all(len(each) == 16 and any(each) for each in ids)
    dictionary.check_all_is_used()
    return Export(
        _unique((pair.key, _value(pair.value)) for pair in resource.resource.attributes),
        (scope.scope.name, scope.scope.version),
        [(link.trace_id.hex(), link.span_id.hex()) for link in message.dictionary.link_table],
        profiles,
    )


def _value(any_value):
    kind = any_value.WhichOneof("value")
    assert kind in ("string_value", "int_value")
    return getattr(any_value, kind)


def _unique(pairs):
    pairs = list(pairs)
    assert len(dict(pairs)) == len(pairs) and all(key for key, _ in pairs)
    return dict(pairs)


class _Dictionary:
    def __init__(self, message):
        self.tables = {name: list(getattr(message, f"{name}_table")) for name in TABLES}
        self.used = {name: {0} for name in TABLES}
        self.stacks = {}
        for name, table in self.tables.items():
            entries = [e.encode() if name == "string" else e.SerializeToString() for e in table]
            assert len(set(entries)) == len(entries), f"the {name} table repeats an entry"
            if name == "link":
                assert (table[0].trace_id, table[0].span_id) == (bytes(16), bytes(8))
            else:
                assert entries[0] == b"", f"{name} 0 is not the zero value"

    def at(self, name, index, *, may_be_unset=False):
        assert (0 if may_be_unset else 1) <= index < len(self.tables[name]), f"{name} {index}"
        self.used[name].add(index)
        return self.tables[name][index]

    def check_all_is_used(self):
        assert {name: len(self.used[name]) for name in TABLES} == {
            name: len(self.tables[name]) for name in TABLES
        }

    def value_type(self, message):
        return self.at("string", message.type_strindex), self.at("string", message.unit_strindex)

    def attributes(self, indices):
        entries = (self.at("attribute", index) for index in indices)
        return _unique((self.at("string", e.key_strindex), _value(e.value)) for e in entries)

    def frame(self, index):
        location = self.at("location", index)
        assert location.mapping_index == 0  # a real one would need a build id
        [line] = location.lines
        function = self.at("function", line.function_index)
        names = (function.name_strindex, function.system_name_strindex, function.filename_strindex)
        assert any(names) and min(function.start_line, line.line, line.column) >= 0
        return Frame(
            *(self.at("string", each, may_be_unset=True) for each in names),
            *(function.start_line, line.line, line.column),
            self.attributes(location.attribute_indices).get("profile.frame.type"),
        )

    def stack(self, index):
        if index not in self.stacks:
            leaf_first = self.at("stack", index, may_be_unset=True).location_indices
            self.stacks[index] = tuple(map(self.frame, reversed(leaf_first)))
        return self.stacks[index]

    def link(self, index):
        if index == 0:
            return None
        link = self.at("link", index)
        assert (len(link.trace_id), len(link.span_id)) == (16, 8)
        assert any(link.trace_id) and any(link.span_id)
        return link.trace_id.hex(), link.span_id.hex()

    def profile(self, message):
        identities = {
            (s.stack_index, frozenset(s.attribute_indices), s.link_index) for s in message.samples
        }
        assert len(identities) == len(message.samples), "equal samples were not merged"
        assert all(len(s.values) == 1 and not s.timestamps_unix_nano for s in message.samples)
        assert message.time_unix_nano > 0 and message.period > 0
        name, unit = self.value_type(message.sample_type)
        samples = [
            Sample(
                self.stack(s.stack_index),
                self.attributes(s.attribute_indices),
                self.link(s.link_index),
                s.values[0],
            )
            for s in message.samples
        ]
        period = (*self.value_type(message.period_type), message.period)
        return name, Profile(unit, period, message.time_unix_nano, message.duration_nano, samples)
