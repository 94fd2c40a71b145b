-- name: list_objects
select relname::text from pg_class left join pg_index on indexrelid = pg_class.oid
where starts_with(relname, 'onceward_') and indisvalid is not false
    and relnamespace = (select relnamespace from pg_class where oid = to_regclass('onceward_schema'));

-- name: read_settings
select name, setting from pg_settings
where name in ('fsync', 'synchronous_commit', 'full_page_writes')
union all
select 'sequence cache', seqcache::text from pg_sequence
where seqrelid = to_regclass('onceward_positions');

-- name: list_transactions
select pid::text, usename::text, extract(epoch from clock_timestamp() - xact_start)::float8
from pg_stat_activity
where datname = current_database() and pid <> pg_backend_pid() and usename is not null
    and (state is null or xact_start is not null and backend_type = 'client backend');

-- piece: list_grants
-- A scan, since a look-up by name fails in a schema that is closed. Then onceward_schema says so.
with home as (
    select pg_namespace.oid
    from pg_class join pg_namespace on pg_namespace.oid = relnamespace, parse_ident('onceward_schema') as parts
    where relname = 'onceward_schema'
        and case cardinality(parts) when 1 then pg_table_is_visible(pg_class.oid) else nspname = parts[1] end
)
select current_user::text, relname::text, word, case
    when relname = 'onceward_schema' and not has_schema_privilege(relnamespace, 'usage') then false
    when relkind = 'S' then word in ('SELECT', 'USAGE') and has_sequence_privilege(pg_class.oid, case word when 'USAGE' then word else 'SELECT' end)
    else word <> 'USAGE' and has_table_privilege(pg_class.oid, replace(word, 'USAGE', 'SELECT')) end
from pg_class, unnest(array['SELECT', 'INSERT', 'UPDATE', 'DELETE', 'USAGE']) as word
where starts_with(relname, 'onceward_') and relkind in ('r', 'p', 'S') and relnamespace = (select oid from home);
