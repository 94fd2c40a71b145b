-- name: require_turns
-- The application lock that `add_schedule` takes tells this not to wait for that row.
declare @name nvarchar(400) = N'', @lock nvarchar(255), @granted int;
declare @wanted table (name nvarchar(400) collate Latin1_General_100_BIN2 primary key, turn bigint);
insert into @wanted (name, turn) select name, turn from $each(wanted, :names as name, :turns as turn);
while 1 = 1
begin
    set @name = (select top (1) name from @wanted where name > @name order by name);
    if @name is null break;
    set @lock = concat('onceward_schedule:', @name);
    exec @granted = sp_getapplock @lock, 'Exclusive', 'Transaction', 0;
    if @granted < 0 $refuse;
    update onceward_schedules set turn = turn where name = @name and turn = (select turn from @wanted where name = @name);
    if @@rowcount = 0 $refuse;
end;

-- piece: lock_schedule
declare @lock nvarchar(255) = concat('onceward_schedule:', :name);
exec sp_getapplock @lock, 'Exclusive', 'Transaction';

-- name: add_schedule
$lock_schedule;
$insert_schedule;

-- name: delete_schedule
$lock_schedule;
delete from onceward_schedules where name = :name and declarer = :declarer returning 1;

-- name: enqueue_ticks
insert into onceward_messages with (rowlock) (enqueued_at, queue, headers, lane, id, key, payload)
select @now, queue, headers, lane, id, key, payload
from $each(ticks, :queues as queue, :headers as headers, :lanes as lane, :ids as id, :keys as key, :payloads as payload)
order by number;
