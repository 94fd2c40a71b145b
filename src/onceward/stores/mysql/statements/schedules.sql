-- name: require_turns
select count(*) into @onceward_found from onceward_schedules $primary where $same_turns for update skip locked;
select $refuse_if(@onceward_found <> :count);
