-- What an operator's commands run.

-- name: count_messages
-- Rows of queue, state and count. A state may come more than once.
select queue, case when hold.due_at is null and hold.hold is not null or hold.due_at > now()
    then 'blocked' else 'ready' end, count(*)
from onceward_messages left join (select queue, hold, hold as key, due_at from onceward_holds) as hold using (queue, key)
group by 1, 2
union all
select queue, case when dead then 'dead' when attempts > 0 then 'retrying'
    when due_at <= now() then 'ready' else 'blocked' end, count(*)
from onceward_parked left join onceward_holds using (queue, hold) group by 1, 2
union all
select queue, case when due_at <= now() then 'ready' else 'delayed' end, count(*)
from onceward_delayed group by 1, 2
union all
select queue, 'workers', count(*) from onceward_workers where expires_at > now() group by 1
union all
select queue, 'ready', 0 from onceward_lanes where lane = 0;
