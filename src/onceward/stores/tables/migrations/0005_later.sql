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
