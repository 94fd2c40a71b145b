-- name: require_turns
select 1 where (select count(*) from onceward_schedules where $same_turns) = :count;

-- name: enqueue_ticks
insert into onceward_messages (queue, headers, lane, id, key, payload)
values (:queues, :headers, :lanes, :ids, :keys, :payloads);
