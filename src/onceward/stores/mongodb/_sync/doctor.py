# Generated from ../_async/doctor.py by scripts/generate_sync.py.
"""What `onceward doctor` reads."""

from bson import CodecOptions, UuidRepresentation

from onceward.stores.calls import Rows
from onceward.stores.mongodb._sync.context import Context, reads


@reads
def list_objects(db: Context) -> Rows:
    rows: Rows = []
    for name in db.database.list_collection_names(authorizedCollections=True):
        if name.startswith("onceward_"):
            indexes = db.database[name].index_information()
            rows += [(name,), *((f"{name}.{index}",) for index in indexes)]
    return rows


@reads
def read_settings(db: Context) -> Rows:
    config = (db.admin.command("replSetGetConfig"))["config"]
    default = (db.admin.command("getDefaultRWConcern")).get("defaultWriteConcern", {})
    return [
        ("writeConcernMajorityJournalDefault", config["writeConcernMajorityJournalDefault"]),
        ("default write concern", default.get("w", 1)),
    ]


@reads
def list_transactions(db: Context) -> Rows:
    admin = db.admin.with_options(CodecOptions(uuid_representation=UuidRepresentation.STANDARD))
    cursor = admin.aggregate(
        [
            {"$currentOp": {"allUsers": True, "idleSessions": True}},
            {"$match": {"transaction.timeOpenMicros": {"$exists": True}}},
            {"$project": {"id": "$lsid.id", "appName": 1, "age": "$transaction.timeOpenMicros"}},
        ]
    )
    return [
        (found["id"], found.get("appName"), found["age"] / 1e6) for found in cursor.to_list()
    ]


@reads
def list_privileges(db: Context) -> Rows:
    status = (db.admin.command("connectionStatus", showPrivileges=True))["authInfo"]
    rows: Rows = []
    for user in status["authenticatedUsers"]:
        rows.append((user["user"], None, None))
        for privilege in status["authenticatedUserPrivileges"]:
            on = privilege["resource"]
            if on.get("anyResource") or on.get("db") in ("", db.database.name):
                rows += [(user["user"], on.get("collection", ""), a) for a in privilege["actions"]]
    return rows
