-- What an operator's commands run, under the names and with the parameters of postgresql_admin.sql.

-- name: count_messages
select message.queue, if(due_at is null and hold is not null or due_at > utc_timestamp(6), 'blocked', 'ready'), count(*)
from onceward_messages as message
left join onceward_holds as held on held.queue = message.queue and hold = message.`key`
group by 1, 2
union all
select queue, case when dead then 'dead' when attempts > 0 then 'retrying'
    when due_at <= utc_timestamp(6) then 'ready' else 'blocked' end, count(*)
from onceward_parked left join onceward_holds using (queue, hold) group by 1, 2
union all
select queue, if(due_at <= utc_timestamp(6), 'ready', 'delayed'), count(*) from onceward_delayed group by 1, 2
union all
select queue, 'workers', count(*) from onceward_workers where expires_at > utc_timestamp(6) group by 1
union all
select queue, 'ready', 0 from onceward_lanes where lane = 0;

-- name: last_death
select max(failed_at) from onceward_parked where queue = $1 and dead = true;

-- name: page_dead
select id from onceward_parked where queue = $1 and dead = true and id > $2 and failed_at <= $3 order by id limit $4;

-- name: find_dead
select id from onceward_parked where queue = $1 and dead = true and id in ($2);

-- name: describe_dead
-- Those behind a message are parked, or still in its lane.
select id, message.`key`, attempts, error, timestampdiff(microsecond, '1970-01-01', failed_at) / 1e6,
    coalesce(unparked.waiting, 0) + (
        select count(*) from onceward_parked as later
        where later.queue = $1 and later.hold = message.hold and later.position > message.position
    )
from onceward_parked as message left join (
    select `key`, count(*) as waiting from onceward_messages
    where queue = $1
        and (lane, `key`) in (select lane, hold from onceward_parked where queue = $1 and dead = true and id in ($2))
    group by `key`
) as unparked on unparked.`key` = message.hold
where queue = $1 and dead = true and id in ($2) order by id;

-- name: read_dead
select payload, headers from onceward_parked where queue = $1 and dead = true and id = $2;

-- name: lock_dead
-- A second operator waits here, and then finds nothing to do.
select message.attempts from json_table($json(2), '$[*]' columns (id char(36) character set ascii path '$[0]')) as named
straight_join onceward_parked as message force index (dead)
    on message.queue = $1 and message.dead = true and message.id = named.id
for update /*!80001 of message */;

-- name: wake_dead_holds
-- Only the lane's worker deletes a hold, since it may be parking more behind it.
update json_table($json(2), '$[*]' columns (id char(36) character set ascii path '$[0]')) as named
straight_join onceward_parked as message force index (dead)
    on message.queue = $1 and message.dead = true and message.id = named.id
straight_join onceward_holds as held force index (primary) on held.queue = $1 and held.hold = message.hold
set held.due_at = utc_timestamp(6) where message.failed_at <= $3;

-- name: retry_dead
update json_table($json(2), '$[*]' columns (id char(36) character set ascii path '$[0]')) as named
straight_join onceward_parked as message force index (dead)
    on message.queue = $1 and message.dead = true and message.id = named.id
set message.dead = false, message.attempts = 0, message.crashes = 0, message.first_failed_at = null
where message.failed_at <= $3;

-- name: drop_dead
delete message from json_table($json(2), '$[*]' columns (id char(36) character set ascii path '$[0]')) as named
straight_join onceward_parked as message force index (dead)
    on message.queue = $1 and message.dead = true and message.id = named.id
where message.failed_at <= $3;

-- name: mail_to
select message, message_id, recipient, state, attempts, doubts, reply,
    timestampdiff(microsecond, '1970-01-01', created_at) / 1e6, timestampdiff(microsecond, '1970-01-01', updated_at) / 1e6
from onceward_mail where address = $1 and state like $2 order by number desc limit $3;

-- name: mail_in_state
select message, message_id, recipient, state, attempts, doubts, reply,
    timestampdiff(microsecond, '1970-01-01', created_at) / 1e6, timestampdiff(microsecond, '1970-01-01', updated_at) / 1e6
from onceward_mail where state = $1 order by number desc limit $2;

-- name: page_suppressed
select address, reason, timestampdiff(microsecond, '1970-01-01', created_at) / 1e6
from onceward_suppressed where address > $1 order by address limit $2;

-- name: clear_blame
update onceward_mail set blames_address = false where address = $1 and blames_address;

-- name: unsuppress
delete from onceward_suppressed where address = $1;
select 1 from dual where row_count() = 1;

-- name: find_sent
-- Only a mail that may have left can bounce. A repeated bounce must find the same row.
select message, recipient from onceward_mail
where address = $1 and message_id = $2 and (state in ('sending', 'accepted', 'bounced') or doubts > 0)
order by number desc limit 1;

-- name: mark_bounced
-- Once, so that a repeat cannot bring back the blame that an operator cleared.
update onceward_mail set state = 'bounced', settled = true, reply = $3, blames_address = $4, updated_at = utc_timestamp(6)
where message = $1 and recipient = $2 and state <> 'bounced';
