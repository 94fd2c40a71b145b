-- A run of a workflow. `slot` is a digest of the workflow's name and the run's id. `payload` holds
-- what never changes, such as its arguments, and `state` is a number from runs/states.py.
create table onceward_runs (
    slot $name_type not null primary key,
    id $name_type not null,
    name $name_type not null,
    state integer not null,
    payload $bytes_type not null,
    created_at $time_type not null,
    updated_at $time_type not null
);

create index onceward_runs_state on onceward_runs (state, name, id);

create index onceward_runs_id on onceward_runs (id);

-- A run's history, to which events are only added. Two writers of one turn collide, so only one
-- goes on. Turn 0 is the outcome of a run or a task, and the only one that expires.
create table onceward_steps (
    run $name_type not null,
    turn integer not null,
    payload $bytes_type not null,
    created_at $time_type not null,
    expires_at $time_type,
    primary key (run, turn)
);

create index onceward_steps_expiry on onceward_steps (expires_at);

-- What a run has been told from outside: signals, a cancellation, and its children's outcomes.
create table onceward_signals (
    run $name_type not null,
    id $name_type not null,
    payload $bytes_type not null,
    created_at $time_type not null,
    primary key (run, id)
);

create index onceward_signals_age on onceward_signals (created_at);
