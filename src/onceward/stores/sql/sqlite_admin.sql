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

-- name: last_death
-- What died later is left alone, so a write that is repeated cannot touch a new death.
select max(failed_at) from onceward_parked where queue = ?1 and dead;

-- name: page_dead
select id from onceward_parked
where queue = ?1 and dead and onceward_parked.id > ?2 and failed_at <= ?3
order by onceward_parked.id limit ?4;

-- name: find_dead
select id from onceward_parked where queue = ?1 and dead and id in (select value from json_each(?2));

-- name: describe_dead
-- Those behind a message are parked, or still in its lane.
select id, message.key, attempts, error, round((failed_at - 2440587.5) * 86400, 3),
    coalesce(unparked.waiting, 0) + (
        select count(*) from onceward_parked as later
        where later.queue = ?1 and later.hold = message.hold and later.position > message.position
    )
from onceward_parked as message left join (
    select key, count(*) as waiting from onceward_messages
    where queue = ?1
        and lane in (select lane from onceward_parked where queue = ?1 and dead and id in (select value from json_each(?2)))
        and key in (select hold from onceward_parked where queue = ?1 and dead and id in (select value from json_each(?2)))
    group by key
) as unparked on unparked.key = message.hold
where queue = ?1 and dead and id in (select value from json_each(?2)) order by message.id;

-- name: read_dead
select cast(payload as blob), cast(headers as blob) from onceward_parked where queue = ?1 and dead and id = ?2;

-- name: lock_dead
-- One writer at a time: there is nothing to lock.
select ?1, ?2;

-- name: wake_dead_holds
-- Only the lane's worker deletes a hold, since it may be parking more behind it.
update onceward_holds set due_at = julianday('now') where queue = ?1 and hold in (
    select hold from onceward_parked where queue = ?1 and dead and id in (select value from json_each(?2)) and failed_at <= ?3
);

-- name: retry_dead
update onceward_parked set dead = false, attempts = 0, crashes = 0, first_failed_at = null
where queue = ?1 and dead and id in (select value from json_each(?2)) and failed_at <= ?3;

-- name: drop_dead
delete from onceward_parked where queue = ?1 and dead and id in (select value from json_each(?2)) and failed_at <= ?3;

-- name: mail_to
-- ?2 is a state, or % for any.
select message, message_id, recipient, state, attempts, doubts, reply,
    round((created_at - 2440587.5) * 86400, 3), round((updated_at - 2440587.5) * 86400, 3)
from onceward_mail where address = ?1 and state like ?2 order by number desc limit ?3;

-- name: mail_in_state
select message, message_id, recipient, state, attempts, doubts, reply,
    round((created_at - 2440587.5) * 86400, 3), round((updated_at - 2440587.5) * 86400, 3)
from onceward_mail where state = ?1 order by number desc limit ?2;

-- name: page_suppressed
select address, reason, round((created_at - 2440587.5) * 86400, 3)
from onceward_suppressed where address > ?1 order by address limit ?2;

-- name: clear_blame
update onceward_mail set blames_address = false where address = ?1 and blames_address;

-- name: unsuppress
delete from onceward_suppressed where address = ?1 returning 1;

-- name: find_sent
-- Only a mail that may have left can bounce. A repeated bounce must find the same row.
select message, recipient from onceward_mail
where address = ?1 and message_id = ?2 and (state in ('sending', 'accepted', 'bounced') or doubts > 0)
order by number desc limit 1;

-- name: mark_bounced
-- Once, so that a repeat cannot bring back the blame that an operator cleared.
update onceward_mail set state = 'bounced', settled = true, reply = ?3, blames_address = ?4, updated_at = julianday('now')
where message = ?1 and recipient = ?2 and state <> 'bounced';
