-- name: enqueue_copies
insert into onceward_messages (queue, headers, lane, id, key, payload)
values {(:queues, :headers, :lanes, :ids, :keys, :payloads)};

-- name: delay_copies
insert into onceward_delayed (queue, headers, lane, id, key, payload, due_at)
values {(:queues, :headers, :lanes, :ids, :keys, :payloads, $falls_due)};

-- name: claim_dedupe
$claim_names;
select id from onceward_dedupe where queue = :scope and name in ({:names});

-- name: subscribe
-- A row that is there already changes, so that this transaction sees it even from an older snapshot.
insert into onceward_subscriptions (topic, queue, created_at) values (:topic, :queue, $now)
on duplicate key update created_at = created_at + interval 1 microsecond returning 1;
