-- name: add_events
insert into onceward_steps (run, turn, payload, created_at, expires_at) values (:slots, :turns, :payloads, $now, $after(:keep));
