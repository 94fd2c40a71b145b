from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onceward import InvalidMessage
from onceward.message import codec, outgoing

atoms = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.integers(-(10**40), 10**40)
    | st.floats()
    | st.text()
    | st.sampled_from(["$bytes", "$dict", "~"])
    | st.binary()
    | st.decimals(allow_nan=False)
    | st.uuids()
    | st.dates()
    | st.times().map(lambda time: time.replace(fold=0))
    | st.timedeltas()
    | st.datetimes()
)
payloads = st.recursive(
    atoms,
    lambda inner: (
        st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(atoms, inner, max_size=3)
    ),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(payloads, max_size=3))
def test_a_payload_comes_back_with_the_same_values_and_types(values):
    assert [repr(codec.decode(codec.encode(value))) for value in values] == list(map(repr, values))
    assert codec.encode_all(values) == list(map(codec.encode, values))


def test_sets_and_time_zones_come_back():
    ambiguous = datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))
    payload = [{1}, frozenset("a"), ambiguous]
    assert repr(codec.decode(codec.encode(payload))) == repr(payload)


def nested(depth, leaf):
    return leaf if depth == 0 else [nested(depth - 1, leaf)]


@pytest.mark.parametrize("leaf", [1, b"tagged"])
@pytest.mark.parametrize("encode", [codec.encode, lambda payload: codec.encode_all([payload])])
def test_nesting_is_limited(encode, leaf):
    encode(nested(codec.MAX_DEPTH, leaf))
    with pytest.raises(InvalidMessage, match="100 levels"):
        encode(nested(codec.MAX_DEPTH + 1, leaf))


def test_a_payload_that_contains_itself_is_refused():
    loop = []
    loop += [loop, loop]
    with pytest.raises(InvalidMessage, match="contains itself"):
        codec.encode(loop)


@pytest.mark.parametrize(
    ("payload", "cause"),
    [({"f": print}, "builtin_function"), ("\ud800", "surrogate"), ("x" * (64 << 20), "limit")],
    ids=["function", "surrogate", "huge"],
)
def test_a_refusal_names_its_cause(payload, cause):
    with pytest.raises(InvalidMessage, match=cause):
        codec.encode_all([payload])


@dataclass(frozen=True)
class Point:
    x: int


@pytest.mark.parametrize("payload", [{Point(1)}, frozenset([(Point(1),)]), [{Point(1): 2}]])
def test_a_record_that_could_not_be_decoded_is_refused(payload):
    with pytest.raises(InvalidMessage, match="key or in a set"):
        codec.encode(payload)


@pytest.mark.parametrize("key", ["", "x" * 256, "a\0b", "a\nb", "\x7f1", "\ud800", 1.5, True, b"a"])
def test_a_key_that_cannot_be_stored_is_refused(key):
    with pytest.raises(InvalidMessage, match="A key is"):
        outgoing.one("events", 1, key)
    with pytest.raises(InvalidMessage, match="A key is"):
        outgoing.many("events", [1, 2], key)


@pytest.mark.parametrize("queue", ["", "a b", "x" * 101, "mail\n", None])
def test_a_bad_queue_name_is_refused(queue):
    with pytest.raises(InvalidMessage, match="queue's name"):
        outgoing.one(queue, 1)


def test_a_generator_may_yield_one_object_again_and_again():
    def rows():
        row = {}
        for row["n"] in range(3):
            yield row

    batch = outgoing.many("events", rows(), lambda row: row["n"])
    assert list(map(codec.decode, batch.payloads)) == [{"n": 0}, {"n": 1}, {"n": 2}]
    assert batch.keys == ["0", "1", "2"]


def test_the_lane_of_a_key_never_changes():
    assert outgoing.many("events", ["customer-7", "日本"], str).lanes == [8, 12]
