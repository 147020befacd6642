CREATE TABLE turnlog_api_keys (
    id         text COLLATE "C" PRIMARY KEY,
    -- SHA-256 of the whole key, which has 256 random bits.
    key_hash   bytea NOT NULL UNIQUE,
    tenant_id  text COLLATE "C" NOT NULL,
    scopes     text[] NOT NULL,
    name       text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    revoked_at timestamptz
);

-- Only the tenants that have a setting of their own.
CREATE TABLE turnlog_tenants (
    tenant_id  text COLLATE "C" PRIMARY KEY,
    rate_limit integer CHECK (rate_limit > 0)
);

-- The tenants that a member of turnlog_analyst may read.
CREATE TABLE turnlog_analysts (
    analyst   regrole NOT NULL,
    tenant_id text COLLATE "C" NOT NULL,
    PRIMARY KEY (analyst, tenant_id)
);
ALTER TABLE turnlog_analysts ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_grants ON turnlog_analysts FOR SELECT USING (pg_has_role(analyst, 'USAGE'));

DO $$
DECLARE
    name text;
BEGIN
    -- Roles belong to the cluster, where another database may have made them.
    FOREACH name IN ARRAY ARRAY['turnlog_server', 'turnlog_analyst'] LOOP
        IF to_regrole(name) IS NULL THEN
            EXECUTE format('CREATE ROLE %I NOLOGIN', name);
        END IF;
        EXECUTE format('GRANT USAGE ON SCHEMA %I TO %I', current_schema(), name);
    END LOOP;
    IF NOT pg_has_role('turnlog_server', CASE WHEN current_setting('server_version_num')::int < 160000
                                              THEN 'MEMBER' ELSE 'SET' END) THEN
        GRANT turnlog_server TO CURRENT_USER;
    END IF;

    FOREACH name IN ARRAY ARRAY['harness_event_log', 'turnlog_entities', 'turnlog_dead_letters'] LOOP
        EXECUTE format($sql$
            ALTER TABLE %1$I ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
            CREATE POLICY every_tenant ON %1$I TO CURRENT_USER USING (true);
            CREATE POLICY tenant_of_the_key ON %1$I FOR SELECT TO turnlog_server
                USING (tenant_id = nullif(current_setting('turnlog.tenant_id', true), ''));
            -- Anyone can change a setting, so an analyst's tenants come from a table.
            CREATE POLICY granted_tenants ON %1$I FOR SELECT TO turnlog_analyst
                USING (tenant_id = ANY (ARRAY(SELECT granted.tenant_id FROM turnlog_analysts AS granted)));
            GRANT SELECT ON %1$I TO turnlog_server, turnlog_analyst;
        $sql$, name);
    END LOOP;
END
$$;

GRANT SELECT ON turnlog_manifests, turnlog_analysts TO turnlog_analyst;
GRANT SELECT ON turnlog_projections TO turnlog_server;

-- The new rows of many tenants' chats in one query, each tenant's read under its own policy.
CREATE FUNCTION turnlog_rows_after(tenants text[], chats text[], afters bigint[], rows_per_chat integer)
RETURNS SETOF harness_event_log LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    tenant record;
BEGIN
    FOR tenant IN
        SELECT id, array_agg(chat) AS chats, array_agg(after) AS afters
        FROM unnest(tenants, chats, afters) AS wanted (id, chat, after) GROUP BY id
    LOOP
        PERFORM set_config('turnlog.tenant_id', tenant.id, true);
        RETURN QUERY SELECT log.* FROM unnest(tenant.chats, tenant.afters) AS wanted (chat, after), LATERAL (
            SELECT * FROM harness_event_log
            WHERE tenant_id = tenant.id AND chat_id = wanted.chat AND sequence_number > wanted.after
            ORDER BY sequence_number LIMIT rows_per_chat
        ) AS log;
    END LOOP;
END
$$;
