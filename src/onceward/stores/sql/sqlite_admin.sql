-- What an operator's commands run.

-- name: count_messages
-- Rows of queue, state and count. A state may come more than once.
select message.queue, case when due_at is null and hold is not null or due_at > julianday('now')
    then 'blocked' else 'ready' end, count(*)
from onceward_messages as message
left join onceward_holds as held on held.queue = message.queue and hold = message.key
group by 1, 2
union all
select queue, case when dead then 'dead' when attempts > 0 then 'retrying'
    when due_at <= julianday('now') then 'ready' else 'blocked' end, count(*)
from onceward_parked left join onceward_holds using (queue, hold) group by 1, 2
union all
select queue, case when due_at <= julianday('now') then 'ready' else 'delayed' end, count(*)
from onceward_delayed group by 1, 2
union all
select queue, 'workers', count(*) from onceward_workers where expires_at > julianday('now') group by 1
union all
select queue, 'ready', 0 from onceward_lanes where lane = 0;
