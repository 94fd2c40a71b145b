-- name: enqueue_copies
insert into onceward_messages (queue, headers, lane, id, key, payload)
values {(:queues, :headers, :lanes, :ids, :keys, :payloads)};

-- name: delay_copies
insert into onceward_delayed (queue, headers, lane, id, key, payload, due_at)
values {(:queues, :headers, :lanes, :ids, :keys, :payloads, $falls_due)};

-- name: claim_dedupe
$claim_names;
select id from onceward_dedupe where queue = :scope and name in ({:names});
