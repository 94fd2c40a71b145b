-- name: add_events
insert into onceward_steps (run, turn, payload, created_at, expires_at) values {(:slots, :turns, :payloads, $now, $after(:keep))};

-- piece: runs_by_state
$listed_runs force index (onceward_runs_state)
