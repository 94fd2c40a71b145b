$shared;

-- Each role gets the rights on a new table that it has on an old one of like use.
do $$
declare
    granted record;
begin
    for granted in
        select privilege_type, added, case grantee when 0 then 'public' else grantee::regrole::text end as who
        from (values
            ('onceward_runs'::regclass, 'onceward_delayed'::regclass),
            ('onceward_runs'::regclass, 'onceward_parked'::regclass),
            ('onceward_steps'::regclass, 'onceward_delayed'::regclass),
            ('onceward_steps'::regclass, 'onceward_parked'::regclass),
            ('onceward_signals'::regclass, 'onceward_delayed'::regclass)
        ) as likeness (added, model)
        join pg_class on oid = model, aclexplode(coalesce(relacl, acldefault('r', relowner)))
    loop
        execute concat('grant ', granted.privilege_type, ' on ', granted.added, ' to ', granted.who);
    end loop;
end $$;
