-- What a producer runs. SQLite has no reply to lose, so it keeps no receipts.

-- name: lock_schema
-- BEGIN IMMEDIATE has the only write lock already.
select 1;

-- name: find_schema
select 1 from sqlite_master where name = 'onceward_schema';

-- name: schema_version
select max(version) from onceward_schema;

-- name: enqueue_one
insert into onceward_messages (queue, headers, lane, id, key, payload)
values (?1, ?2, ?3, ?4, ?5, ?6);

-- name: enqueue
insert into onceward_messages (queue, headers, lane, id, key, payload)
values (?1, ?2, ?3, ?4, ?5, ?6);
