-- What an operator's commands run, under the names of postgresql_admin.sql.

-- name: count_messages
-- Rows of queue, state and count.
select queue, state, sum(amount) from (
    select message.queue, cast(1 as bigint) as amount,
        case when (held.due_at is null and held.hold is not null) or held.due_at > @now
            then 'blocked' else 'ready' end as state
    from onceward_messages as message left join onceward_holds as held
        on held.queue = message.queue and held.hold_hash = hashbytes('SHA2_256', message.[key])
    union all
    select message.queue, 1, case when dead = 1 then 'dead' when attempts > 0 then 'retrying'
        when due_at <= @now then 'ready' else 'blocked' end
    from onceward_parked as message left join onceward_holds as held
        on held.queue = message.queue and held.hold_hash = message.hold_hash
    union all
    select queue, 1, case when due_at <= @now then 'ready' else 'delayed' end from onceward_delayed
    union all
    select queue, 1, 'workers' from onceward_workers where expires_at > @now
    union all
    select queue, 0, 'ready' from onceward_lanes where lane = 0
) as counted
group by queue, state;

-- name: last_death
(@queue nvarchar(200))
-- What died later is left alone, so a write that is repeated cannot touch a new death.
select max(failed_at) from onceward_parked where queue = @queue and dead = 1;

-- name: page_dead
(@queue nvarchar(200), @after char(36), @last_death float, @limit int)
select top (@limit) id from onceward_parked
where queue = @queue and dead = 1 and id > @after and failed_at <= @last_death order by id;

-- name: find_dead
(@queue nvarchar(200), @rows nvarchar(max))
select id from onceward_parked where queue = @queue and dead = 1
    and id in (select wanted from openjson(@rows) with (wanted char(36) '$[1]') as ids);

-- name: describe_dead
(@queue nvarchar(200), @rows nvarchar(max))
-- Those behind a message are parked, or still in its lane.
select id, [key], attempts, error, failed_at, (
    select count(*) from onceward_parked as later
    where later.queue = @queue and later.hold_hash = message.hold_hash and later.position > message.position
) + (
    select count(*) from onceward_messages as unparked
    where unparked.lane = message.lane and unparked.queue = @queue and unparked.[key] = message.hold
        and datalength(unparked.[key]) = datalength(message.hold)
)
from onceward_parked as message where queue = @queue and dead = 1
    and id in (select wanted from openjson(@rows) with (wanted char(36) '$[1]') as ids)
order by id;

-- name: read_dead
(@queue nvarchar(200), @id char(36))
select payload, headers from onceward_parked where queue = @queue and dead = 1 and id = @id;

-- name: lock_dead
(@queue nvarchar(200), @rows nvarchar(max))
-- A second operator waits here, and then finds nothing to do. It must not wake a hold that
-- another message has died in since.
update onceward_parked set attempts = attempts where queue = @queue and dead = 1
    and id in (select wanted from openjson(@rows) with (wanted char(36) '$[1]') as ids);

-- name: wake_dead_holds
(@queue nvarchar(200), @rows nvarchar(max), @last_death float)
-- Only the lane's worker deletes a hold, since it may be parking more behind it.
update onceward_holds set due_at = @now where queue = @queue and hold_hash in (
    select hold_hash from onceward_parked where failed_at <= @last_death and queue = @queue and dead = 1
        and id in (select wanted from openjson(@rows) with (wanted char(36) '$[1]') as ids)
);

-- name: retry_dead
(@queue nvarchar(200), @rows nvarchar(max), @last_death float)
update onceward_parked set dead = 0, attempts = 0, crashes = 0, first_failed_at = null
where failed_at <= @last_death and queue = @queue and dead = 1
    and id in (select wanted from openjson(@rows) with (wanted char(36) '$[1]') as ids);

-- name: drop_dead
(@queue nvarchar(200), @rows nvarchar(max), @last_death float)
delete from onceward_parked where failed_at <= @last_death and queue = @queue and dead = 1
    and id in (select wanted from openjson(@rows) with (wanted char(36) '$[1]') as ids);

-- name: mail_to
(@address nvarchar(4000), @state varchar(20), @limit int)
select top (@limit) message, message_id, recipient, state, attempts, doubts, reply, created_at, updated_at
from onceward_mail where address = @address and state like @state order by number desc;

-- name: mail_in_state
(@state varchar(20), @limit int)
select top (@limit) message, message_id, recipient, state, attempts, doubts, reply, created_at, updated_at
from onceward_mail where state = @state order by number desc;

-- name: page_suppressed
(@after nvarchar(4000), @limit int)
select top (@limit) address, reason, created_at from onceward_suppressed
where address > @after order by address;

-- name: clear_blame
(@address nvarchar(4000))
update onceward_mail set blames_address = 0 where address = @address and blames_address = 1;

-- name: unsuppress
(@address nvarchar(4000))
delete from onceward_suppressed where address = @address;
if @@rowcount = 1 select 1;

-- name: find_sent
(@address nvarchar(4000), @message_id nvarchar(4000))
-- Only a mail that may have left can bounce. A repeated bounce must find the same row.
select top (1) message, recipient from onceward_mail
where address = @address and message_id = @message_id
    and (state in ('sending', 'accepted', 'bounced') or doubts > 0)
order by number desc;

-- name: mark_bounced
(@message char(36), @recipient nvarchar(4000), @reply nvarchar(max), @blames bit)
-- Once, so that a repeat cannot bring back the blame that an operator cleared.
update onceward_mail set state = 'bounced', settled = 1, reply = @reply, blames_address = @blames, updated_at = @now
where message = @message and recipient = @recipient and state <> 'bounced';
