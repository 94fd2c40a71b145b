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
