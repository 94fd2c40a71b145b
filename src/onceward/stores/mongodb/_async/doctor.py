"""What `onceward doctor` reads."""

from bson import CodecOptions, UuidRepresentation

from onceward.stores.calls import Rows
from onceward.stores.mongodb._async.context import AsyncContext, reads


@reads
async def list_objects(db: AsyncContext) -> Rows:
    rows: Rows = []
    for name in await db.database.list_collection_names(authorizedCollections=True):
        if name.startswith("onceward_"):
            indexes = await db.database[name].index_information()
            rows += [(name,), *((f"{name}.{index}",) for index in indexes)]
    return rows


@reads
async def read_settings(db: AsyncContext) -> Rows:
    config = (await db.admin.command("replSetGetConfig"))["config"]
    default = (await db.admin.command("getDefaultRWConcern")).get("defaultWriteConcern", {})
    return [
        ("writeConcernMajorityJournalDefault", config["writeConcernMajorityJournalDefault"]),
        ("default write concern", default.get("w", 1)),
    ]


@reads
async def list_transactions(db: AsyncContext) -> Rows:
    admin = db.admin.with_options(CodecOptions(uuid_representation=UuidRepresentation.STANDARD))
    cursor = await admin.aggregate(
        [
            {"$currentOp": {"allUsers": True, "idleSessions": True}},
            {"$match": {"transaction.timeOpenMicros": {"$exists": True}}},
            {"$project": {"id": "$lsid.id", "appName": 1, "age": "$transaction.timeOpenMicros"}},
        ]
    )
    return [
        (found["id"], found.get("appName"), found["age"] / 1e6) for found in await cursor.to_list()
    ]


@reads
async def list_privileges(db: AsyncContext) -> Rows:
    status = (await db.admin.command("connectionStatus", showPrivileges=True))["authInfo"]
    rows: Rows = []
    for user in status["authenticatedUsers"]:
        rows.append((user["user"], None, None))
        for privilege in status["authenticatedUserPrivileges"]:
            on = privilege["resource"]
            if on.get("anyResource") or on.get("db") in ("", db.database.name):
                rows += [(user["user"], on.get("collection", ""), a) for a in privilege["actions"]]
    return rows
