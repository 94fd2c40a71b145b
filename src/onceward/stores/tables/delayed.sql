-- piece: falls_due
-- The time at which a message falls due, given :seconds as a delay or as a time.
case when :seconds < 1000000000 then $after(:seconds) when :seconds > $unix($now) then $from_unix(:seconds) else $now end

-- piece: due_by
-- The same, but at most $1 seconds from now.
case when $falls_due < $after($1) then $falls_due else $after($1) end

-- piece: if_waiting
-- $1 if the name's last message is still delayed, and otherwise $2.
case when onceward_names.due_at > $now then $1 else $2 end

-- name: lock_name
insert into onceward_names (slot, queue, name, id, replaced, since, due_at)
values (:slot, :queue, :name, :id, :id, $now, $now) on conflict (slot) do update set replaced = :id;

-- name: take_name
-- MySQL assigns from left to right, so each column is assigned after the last use of its old value.
insert into onceward_names (slot, queue, name, id, replaced, since, due_at)
values (:slot, :queue, :name, :id, :id, $now, $due_by(:max_delay))
on conflict (slot) do update set replaced = $if_waiting(onceward_names.id, :id), id = :id,
    since = $if_waiting(onceward_names.since, $now),
    due_at = $due_by((:max_delay - $if_waiting($age(onceward_names.since), 0)));

-- piece: cancel
delete from onceward_delayed where id = $1 and due_at > $now returning 1

-- name: cancel_replaced
$cancel((select replaced from onceward_names where slot = :slot and replaced <> id));

-- name: cancel_delayed
$cancel(:id);

-- name: delay_named
-- Never in the past, where a wait for the name would put it: it would overtake an earlier edit that has fallen due.
insert into onceward_delayed (queue, headers, lane, id, key, payload, due_at)
select :queue, :headers, :lane, :id, :key, :payload, case when due_at > $now then due_at else $now end
from onceward_names where slot = :slot;

-- name: find_delayed
select queue, headers from onceward_delayed where id = :id;

-- name: find_name
-- A name falls due with its message, and that column has an index.
select name from onceward_names
where due_at = (select due_at from onceward_delayed where id = :id) and id = :id;

-- name: free_name
update onceward_names set due_at = $now where slot = :slot and id = :id;
