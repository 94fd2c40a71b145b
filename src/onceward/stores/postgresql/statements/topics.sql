-- name: enqueue_copies
insert into onceward_messages (queue, headers, lane, id, key, payload)
select queue, :headers, lane, id, key, payload
from $each(batch, :queues as queue, :lanes as lane, :ids as id, :keys as key, :payloads as payload) order by number;

-- name: delay_copies
insert into onceward_delayed (queue, headers, lane, id, key, payload, due_at)
select queue, :headers, lane, id, key, payload, $falls_due
from $each(batch, :queues as queue, :lanes as lane, :ids as id, :keys as key, :payloads as payload) order by number;

-- name: claim_dedupe
with batch as (select * from $each(message, :ids as id, :names as name)), claimed as ($claim_names)
select id::text from claimed;
