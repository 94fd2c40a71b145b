-- Each fill_ takes enough pages to make its table's file large, and is rolled back; mysql/script.py
-- says why. An UPDATE takes them, because undoing a large INSERT on a full disk stops the server.

-- piece: fill_onceward_parked
insert into onceward_parked (position, enqueued_at, id, lane, crashes, queue, hold, payload)
values (-cast(connection_id() as signed), utc_timestamp(), '', 0, 0, '', '', '');
for n in 1..10 do update onceward_parked set payload = repeat(n mod 10, 600000) where position = -cast(connection_id() as signed); end for;

-- piece: fill_onceward_once
insert into onceward_once (`key`, fingerprint)
values (concat(_utf8mb4 X'7f', connection_id()), '');
for n in 1..10 do update onceward_once set result = repeat(n mod 10, 600000) where `key` = concat(_utf8mb4 X'7f', connection_id()); end for;

-- piece: fill_onceward_batches
insert into onceward_batches (name)
values (concat(_utf8mb4 X'7f', connection_id()));
for n in 1..10 do update onceward_batches set place = repeat(n mod 10, 600000) where name = concat(_utf8mb4 X'7f', connection_id()); end for;

-- piece: fill_onceward_pauses
insert into onceward_pauses (queue, reason)
values (concat(_utf8mb4 X'7f', connection_id()), '');
for n in 1..10 do update onceward_pauses set reason = repeat(n mod 10, 600000) where queue = concat(_utf8mb4 X'7f', connection_id()); end for;

-- piece: fill_onceward_schedules
insert into onceward_schedules (name, queue, payload, settings, digest, declarer, history, since, next_at, due_at, last_at, asked_at, turn)
values (concat(_utf8mb4 X'7f', connection_id()), '', '', '', '', '-', '', 0, 0, 0, 0, 0, 0);
for n in 1..10 do update onceward_schedules set payload = repeat(n mod 10, 600000) where name = concat(_utf8mb4 X'7f', connection_id()); end for;

-- piece: fill_onceward_mail
insert into onceward_mail (message, recipient, address, message_id, state, turn)
values ('', concat(_utf8mb4 X'7f', connection_id()), '', '', '', '');
for n in 1..10 do update onceward_mail set reply = repeat(n mod 10, 600000) where message = '' and recipient = concat(_utf8mb4 X'7f', connection_id()); end for;

-- piece: fill_onceward_workers
insert into onceward_workers (id, queue, name, expires_at) values (connection_id(), '', '', utc_timestamp());
for n in 1..10 do update onceward_workers set running = repeat(n mod 10, 600000) where id = concat(connection_id()); end for;

-- piece: fill_onceward_members
insert into onceward_members (queue, lease) values ('', connection_id());
for n in 1..10 do update onceward_members set outage = repeat(n mod 10, 600000) where queue = '' and lease = concat(connection_id()); end for;

-- piece: fill_onceward_holds
-- This table and the next have no long column to update.
insert into onceward_holds (queue, hold, lane)
select '', concat(_utf8mb4 X'7f', connection_id(), '-', n, repeat(_utf8mb4 X'f09f9880', 230)), 0
from json_table(concat('[', repeat('0,', 900), '0]'), '$[*]' columns (n for ordinality)) as numbers;

-- piece: fill_onceward_lanes
insert into onceward_lanes (queue, lane, epoch)
select concat(connection_id(), repeat(_utf8mb4 X'f09f9880', 80)), n, repeat(_utf8mb4 X'f09f9880', 64)
from json_table(concat('[', repeat('0,', 1500), '0]'), '$[*]' columns (n for ordinality)) as numbers;
