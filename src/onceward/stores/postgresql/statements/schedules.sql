-- name: require_turns
select onceward_require(count(*) = :count)
from (select from onceward_schedules where $same_turns for update skip locked) as locked;
