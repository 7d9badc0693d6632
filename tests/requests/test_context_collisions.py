"""Context variables whose hashes equal ours share a node of another shape."""

import contextvars

import pytest
from heaps import SIZE, the_block
from sampling import current_labels

from ddprof_native import labels, record

pytestmark = pytest.mark.interpreter


class Name(str):
    """A variable's hash is its name's, mixed with its address."""

    chosen = 0

    def __hash__(self):
        return self.chosen


def variable_with_hash(wanted):
    name = Name("twin")
    for _ in range(1000):
        variable = contextvars.ContextVar(name)
        if hash(variable) == wanted:
            return variable
        name.chosen ^= hash(variable) ^ wanted
        del variable  # the next one is very likely to take its address
    raise AssertionError("no address came twice")


def beside_twins(work):
    with labels(tenant="acme"):
        [ours] = contextvars.copy_context()
    for _ in range(2):
        variable_with_hash(hash(ours)).set("not ours")
    return work()


def of_a_block():
    with record(memory=True) as recording:
        bytes(SIZE)
    block = the_block(recording.profile)
    return {key: value for key, value in block.labels.items() if key == "tenant"}


@pytest.mark.parametrize("read_labels", [current_labels, of_a_block])
def test_labels_are_found_beside_variables_of_the_same_hash(read_labels):
    def work():
        without = read_labels()
        with labels(tenant="acme"):
            return without, read_labels()

    assert contextvars.Context().run(beside_twins, work) == ({}, {"tenant": "acme"})
