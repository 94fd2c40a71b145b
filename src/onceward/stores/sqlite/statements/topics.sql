-- name: enqueue_copies
insert into onceward_messages (queue, headers, lane, id, key, payload)
values (:queues, :headers, :lanes, :ids, :keys, :payloads);

-- name: delay_copies
insert into onceward_delayed (queue, headers, lane, id, key, payload, due_at)
values (:queues, :headers, :lanes, :ids, :keys, :payloads, $falls_due);

-- name: claim_dedupe
insert into onceward_dedupe (queue, name, id, expires_at)
select :scope, name, id, $after(:window) from $each(claim, :names as name, :ids as id) where true
on conflict do update set id = excluded.id, expires_at = excluded.expires_at where expires_at < $now returning id;

-- name: find_subscribers
-- A joined transaction that read first would be refused the lock, instead of waiting for it.
$take_write_lock;
$list_subscriptions where topic $in(:topics);
