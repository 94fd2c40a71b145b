-- The delayed message that has each name. `slot` is a digest of the queue and the name.
-- `replaced` is the message that it took the place of, or its own id. A debounce began at `since`.
-- No column can be null, since an update must not lengthen a row: mysql/script.py says why.
create table onceward_names (
    slot $name_type not null primary key,
    queue $name_type not null,
    name $text_type not null,
    id $id_type not null,
    replaced $id_type not null,
    since $time_type not null,
    due_at $time_type not null
);

create index onceward_names_due on onceward_names (due_at);

create table onceward_subscriptions (
    topic $name_type not null,
    queue $name_type not null,
    created_at $time_type not null,
    primary key (topic, queue)
);

-- About one row a minute for a topic that is published to and has no subscriber. Rows are only
-- added, since publishers would have to take turns to update one.
create table onceward_unheard (
    id $id_type not null primary key,
    topic $name_type not null,
    published_at $time_type not null
);

create index onceward_unheard_topic on onceward_unheard (topic, published_at);

create index onceward_unheard_age on onceward_unheard (published_at);

-- `Schedule` in operations/schedules.py explains the columns. Times are milliseconds since 1970.
create table onceward_schedules (
    name $name_type not null primary key,
    queue $name_type not null,
    payload $bytes_type not null,
    settings $text_type not null,
    digest $name_type not null,
    declarer $name_type not null,
    history $text_type not null,
    since bigint not null,
    next_at bigint not null,
    due_at bigint not null,
    last_at bigint not null,
    asked_at bigint not null,
    turn bigint not null
);

create index onceward_schedules_due on onceward_schedules (declarer, due_at);
