-- piece: insert_schedule
insert into onceward_schedules (name, queue, payload, settings, digest, declarer, history, since, next_at, due_at, last_at, asked_at, turn)
values (:name, :queue, :payload, :settings, :digest, :declarer, :digest, :since, :next_at, :next_at, 0, 0, :turn)
on conflict (name) do update set turn = :turn

-- name: add_schedule
$insert_schedule;

-- name: redefine_schedule
update onceward_schedules set queue = :queue, payload = :payload, settings = :settings, digest = :digest,
    declarer = :declarer, history = :history, since = :since
where name = :name;

-- name: move_schedule
update onceward_schedules set turn = :turn, next_at = :next_at, due_at = :due_at, last_at = :last_at, asked_at = :asked_at
where name = :name and turn = :was;

-- piece: same_turns
name $in(:names) and turn $in(:turns)

-- name: delete_schedule
delete from onceward_schedules where name = :name and declarer = :declarer returning 1;

-- name: unschedule
$delete_schedule;

-- piece: select_schedules
-- With $1 for the payload.
select name, queue, $1, settings, digest, declarer, history, since, next_at, due_at, last_at, asked_at, turn from onceward_schedules

-- name: find_schedules
$select_schedules(payload) where name $in(:names);

-- name: list_schedules
$select_schedules(null) where name > :after order by name limit :limit;

-- name: count_declared
select count(*) from onceward_schedules where declarer = :declarer;

-- name: count_schedules
select declarer, count(*), count(case when next_at < :paused then 1 end), min(next_at) from onceward_schedules group by declarer;

-- name: first_tick
select due_at, $unix($now) from onceward_schedules where declarer = :declarer order by due_at limit 1;

-- name: first_tick_of
select due_at, $unix($now) from onceward_schedules where name $in(:names) order by due_at limit 1;

-- name: list_due
$select_schedules(payload) where declarer = :declarer and due_at <= :until order by due_at limit :limit;

-- name: list_due_of
$select_schedules(payload) where name $in(:names) and due_at <= :until order by due_at limit :limit;
