-- A role for each kind of worker, with the least that it needs. Grant one to each login.
DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY ARRAY['stamper', 'sink', 'projector', 'checkpointer', 'api'] LOOP
        IF to_regrole('turnlog_' || name) IS NULL THEN
            EXECUTE format('CREATE ROLE %I NOLOGIN', 'turnlog_' || name);
        END IF;
        EXECUTE format('GRANT USAGE ON SCHEMA %I TO %I', current_schema(), 'turnlog_' || name);
    END LOOP;
    IF NOT pg_has_role('turnlog_api', 'turnlog_server', 'MEMBER') THEN
        GRANT turnlog_server TO turnlog_api;
    END IF;
END
$$;

GRANT SELECT ON turnlog_topics, turnlog_sink_offsets, turnlog_projections, harness_event_log
    TO turnlog_stamper, turnlog_sink, turnlog_projector, turnlog_checkpointer;

GRANT INSERT, DELETE ON harness_event_log TO turnlog_sink;
GRANT SELECT, INSERT, UPDATE, DELETE ON turnlog_entities, turnlog_dead_letters TO turnlog_sink;
GRANT SELECT, INSERT, UPDATE ON turnlog_removals TO turnlog_sink;
GRANT UPDATE ON turnlog_sink_offsets TO turnlog_sink;

GRANT INSERT, UPDATE ON turnlog_projections TO turnlog_projector;
GRANT SELECT, INSERT, UPDATE, DELETE ON turnlog_projection_sweeps TO turnlog_projector;

-- For retention. Checkpoints themselves need nothing of the database.
GRANT SELECT ON turnlog_tenants, turnlog_removals, turnlog_entities TO turnlog_checkpointer;

GRANT SELECT ON turnlog_api_keys, turnlog_tenants TO turnlog_api;

CREATE POLICY workers ON harness_event_log
    TO turnlog_stamper, turnlog_sink, turnlog_projector, turnlog_checkpointer USING (true);
CREATE POLICY workers ON turnlog_entities TO turnlog_sink, turnlog_checkpointer USING (true);
CREATE POLICY workers ON turnlog_removals TO turnlog_sink, turnlog_checkpointer USING (true);
CREATE POLICY workers ON turnlog_dead_letters TO turnlog_sink USING (true);
