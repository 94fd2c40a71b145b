-- The files in this folder are written once for every SQL database. stores/statements.py explains
-- the markers, and stores/operations says what each statement must do. A statement of the same name
-- in a database's own folder takes the place of the one here.

-- name: enqueue_one
insert into onceward_messages (queue, headers, lane, id, key, payload) values (:queue, :headers, :lane, :id, :key, :payload);

-- name: make_due
update onceward_delayed set due_at = $now where id = :id and due_at > $now;

-- name: forget_delayed
delete from onceward_delayed where id = :id;

-- name: claim_once
insert into onceward_once (key, fingerprint) values (:key, :fingerprint) on conflict do nothing returning 1;

-- name: release_once
delete from onceward_once where $same(key, :key) and result is null;

-- name: first_expired_once
select key from onceward_once where expires_at < $now order by expires_at limit 1;

-- name: store_once
update onceward_once set result = :result, expires_at = $after(:retention) where $same(key, :key);

-- name: find_once
select fingerprint, result from onceward_once where $same(key, :key);

-- name: advance_batch
update onceward_batches set done = :done, place = :place, finished = :finished where $same(name, :name);

-- name: write_receipt
-- Only an insert: reading receipts here would make serializable transactions conflict.
insert into onceward_receipts (id, committed, created_at) values (:token, true, $now);

-- name: clock
select $unix($now);
