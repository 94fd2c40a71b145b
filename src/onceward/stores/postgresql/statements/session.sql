-- What keeps the state of the application's session apart from our work, and from the next caller's.

-- name: use_indexes
-- For one transaction. delivery.sql says why the planner's own estimates will not do.
select set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
    set_config('jit', 'off', true), set_config('plan_cache_mode', 'force_generic_plan', true);

-- name: backend_pid
select pg_backend_pid(), (
    select nspname::text from pg_class join pg_namespace on pg_namespace.oid = relnamespace
    where relname = 'onceward_schema' and pg_table_is_visible(pg_class.oid)
);

-- name: list_homes
with homes as (
    select pg_namespace.oid, nspname::text, pg_table_is_visible(pg_class.oid) as visible
    from pg_class join pg_namespace on pg_namespace.oid = relnamespace
    where relname = 'onceward_schema' and has_schema_privilege(pg_namespace.oid, 'usage')
)
select nspname, visible, oid is not distinct from (
    select homes.oid
    from pg_settings, regexp_matches(reset_val, '(?:"[^"]*")+|[^\s,]+', 'g') with ordinality as path (entry, place)
    join homes on homes.oid = to_regnamespace(
        case when btrim(entry[1], '"') = '$user' then quote_ident(session_user) else entry[1] end
    )
    where name = 'search_path' order by place limit 1
) from homes;

-- name: wake_joined
-- PostgreSQL cannot prepare a transaction that has notified, and the application does not say
-- whether it will try. Where it could, workers find the message by polling.
select pg_notify('$channel', queue)::text from unnest(:queues) as queue where current_setting('max_prepared_transactions') = '0';

-- name: reset_settings
reset all;

-- name: reset_session
select pg_my_temp_schema() <> 0, set_config('session_authorization', null, false)
    || set_config('role', null, false) || pg_advisory_unlock_all()::text;

-- name: read_session_settings
select name, current_setting(name, true) from unnest(:names) as name;

-- name: restore_session_settings
-- For the session, as of COMMIT. Until then the function's values stay, for deferred triggers.
select set_config(name, earlier, false), set_config(name, latest, true) from (
    select key as name, value as earlier, current_setting(key, true) as latest
    from json_each_text(:values::json) offset 0
) as settings where latest is distinct from earlier;
