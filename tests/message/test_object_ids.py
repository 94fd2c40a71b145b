"""An ObjectId goes wherever a UUID does, and `bson` is imported only to read one."""

import io
import subprocess
import sys

import pytest
from bson import ObjectId

import onceward
from onceward import InvalidMessage, errors
from onceward.dashboard.pages import as_text
from onceward.destinations.base import body_of
from onceward.message import Message, codec, lines

HEX = "6b3815c9f15889fd778b5e18"
ID = ObjectId(HEX)


def test_it_comes_back_from_any_place_in_a_payload():
    payload = [ID, {ID: {ID}}, {"$oid": HEX}, HEX]
    assert repr(codec.decode(codec.encode(payload))) == repr(payload)


def test_it_comes_back_from_json_lines():
    line = lines.write(Message("1", "events", None, {"_id": ID}, {}, 1))
    [batch] = lines.read(io.BytesIO(line), "events", key_field="_id")
    assert (codec.decode(batch.payloads[0]), batch.keys) == ({"_id": ID}, [HEX])


@pytest.mark.parametrize("value", [b'"12"', b'"xyz"', b"null"])
def test_a_line_with_a_bad_one_is_refused(value):
    with pytest.raises(InvalidMessage, match="tag is not valid"):
        list(lines.read(io.BytesIO(b'{"tagged": true, "payload": {"$oid": %b}}' % value), "events"))


def test_other_systems_and_the_dashboard_get_its_text():
    assert body_of({ID: [ID]}) == (f'{{"{HEX}":["{HEX}"]}}'.encode(), "application/json")
    assert HEX in as_text([ID]) and HEX in as_text({ID: 1})


def test_a_reader_without_pymongo_is_told_what_to_install(monkeypatch):
    stored = codec.encode(ID)
    monkeypatch.setitem(sys.modules, "bson", None)
    with pytest.raises(errors.MissingDriver, match="mongodb"):
        codec.decode(stored)


def test_bson_is_imported_only_to_read_one():
    program = f"""
import dataclasses, sys, uuid
from onceward.message import codec, outgoing
outgoing.one("events", dataclasses.make_dataclass("Order", [("id", bytes)])(b"1"), uuid.uuid4())
assert "bson" not in sys.modules
assert str(codec.decode({codec.encode(ID)!r})) == {HEX!r}
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_an_operator_finds_a_dead_message_by_one(tmp_path):
    with onceward.Database(f"sqlite:///{tmp_path}/app.db") as db:
        db.migrate()
        db.run(lambda tx: tx.enqueue_many("events", [ID, ObjectId()], key=lambda id: id))
        worker = onceward.Worker(db)
        worker.handler("events", type=int)(print)
        worker.run(until_idle=True)
        [dead] = onceward.Admin(db).dead("events", key=ID, payloads=True)
    assert (dead.key, dead.payload) == (HEX, ID)
