-- name: require_turns
select count(*) into @onceward_found from onceward_schedules $primary where $same_turns for update skip locked;
select $refuse_if(@onceward_found <> :count);

-- name: enqueue_ticks
insert into onceward_messages (queue, headers, lane, id, key, payload)
values {(:queues, :headers, :lanes, :ids, :keys, :payloads)};

-- name: unschedule
-- A stand-in goes in first: deleting a row that is not there would lock a gap, and so other names.
insert into onceward_schedules (name, queue, payload, settings, digest, declarer, history, since, next_at, due_at, last_at, asked_at, turn)
values (:name, '', '', '', '', '-', '', 0, 0, 0, 0, 0, 0) on duplicate key update turn = turn;
select declarer = :declarer into @onceward_found from onceward_schedules $primary where name = :name for update;
delete from onceward_schedules where name = :name and declarer in (:declarer, '-');
select 1 from dual where @onceward_found;
