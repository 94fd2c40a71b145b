-- name: require_turns
select count(*) into @onceward_found from onceward_schedules $primary where $same_turns for update skip locked;
select $refuse_if(@onceward_found <> :count);

-- name: enqueue_ticks
insert into onceward_messages (queue, headers, lane, id, key, payload)
values {(:queues, :headers, :lanes, :ids, :keys, :payloads)};
