-- name: require_turns
select 1 where (select count(*) from onceward_schedules where $same_turns) = :count;
