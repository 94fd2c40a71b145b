-- piece: listed
select $text(id), queue, key, payload, headers, position

-- name: list_all
$listed from $table order by position;

-- name: list_all_delayed
$listed from $table order by due_at, position;

-- name: list_all_parked
$listed, attempts, dead, hold from $table order by position;

-- name: delete_by_id
delete from $table where id = :id;

-- name: delete_all
delete from $table;

-- name: find_dedupe_ids
select $text(id) from onceward_dedupe where queue = :queue and $hashed(name) $in_hashes(:names);

-- name: list_delayed_ages
select $text(id), $age(due_at) from onceward_delayed;

-- piece: moved_back
$1 = $from_unix(($unix($1) - :seconds))

-- name: move_back_delayed
update onceward_delayed set $moved_back(due_at);

-- name: move_back_names
update onceward_names set $moved_back(since), $moved_back(due_at);

-- name: move_back_dedupe
update onceward_dedupe set $moved_back(expires_at);

-- name: move_back_steps
update onceward_steps set $moved_back(created_at);

-- name: move_back_signals
update onceward_signals set $moved_back(created_at);

-- name: move_back_retries
update onceward_holds set $moved_back(due_at) where due_at is not null;
