-- piece: insert_copies
-- Into the table $1, with its time $2 set to $3.
insert into $1 with (rowlock) ($2, queue, headers, lane, id, key, payload)
select $3, queue, :headers, lane, id, key, payload
from $each(batch, :queues as queue, :lanes as lane, :ids as id, :keys as key, :payloads as payload) order by number

-- name: enqueue_copies
$insert_copies(onceward_messages, enqueued_at, @now);

-- name: delay_copies
$insert_copies(onceward_delayed, due_at, $falls_due);

-- name: claim_dedupe
$claim_names;
select id from @claims;
