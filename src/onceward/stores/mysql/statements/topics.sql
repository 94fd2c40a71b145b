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

-- name: unsubscribe
-- A stand-in goes in first: deleting a row that is not there would lock a gap, and so other topics.
insert into onceward_subscriptions (topic, queue, created_at) values (:topic, :queue, '1971-01-01')
on duplicate key update created_at = created_at;
select created_at > '1971-01-01' into @onceward_found from onceward_subscriptions where topic = :topic and queue = :queue for update;
delete from onceward_subscriptions where topic = :topic and queue = :queue;
select 1 from dual where @onceward_found;
