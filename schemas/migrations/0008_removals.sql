-- The last erasure or expiry of each chat. The chat '' stands for a tenant's events that belong to no chat.
CREATE TABLE turnlog_removals (
    tenant_id         text COLLATE "C" NOT NULL,
    chat_id           text COLLATE "C" NOT NULL,
    sequence_number   bigint NOT NULL,
    is_closed         boolean NOT NULL,
    removed_at        timestamptz NOT NULL,
    -- The `offloaded` columns of the removed rows, until the store is clean too; then NULL.
    pending_artifacts text[],
    PRIMARY KEY (tenant_id, chat_id)
);
CREATE INDEX turnlog_removals_pending ON turnlog_removals (removed_at) WHERE pending_artifacts IS NOT NULL;

ALTER TABLE turnlog_removals ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE POLICY every_tenant ON turnlog_removals TO CURRENT_USER USING (true);
CREATE POLICY tenant_of_the_key ON turnlog_removals FOR SELECT TO turnlog_server
    USING (tenant_id = nullif(current_setting('turnlog.tenant_id', true), ''));
GRANT SELECT ON turnlog_removals, turnlog_topics TO turnlog_server;
-- To tell a sink that lags from rows that are gone.
GRANT SELECT ON turnlog_sink_offsets TO turnlog_server, turnlog_analyst;

ALTER TABLE turnlog_tenants ADD COLUMN retention interval, ADD COLUMN export_url text;

-- The log stays append-only, but for the rows before a tombstone.
CREATE FUNCTION turnlog_refuse_other_deletes() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (
        SELECT FROM (SELECT tenant_id, chat_id, max(sequence_number) AS last FROM deleted GROUP BY 1, 2) AS chat
        WHERE NOT EXISTS (
            SELECT FROM turnlog_removals AS removal
            WHERE (removal.tenant_id, removal.chat_id) = (chat.tenant_id, coalesce(chat.chat_id, ''))
                AND (chat.chat_id IS NULL OR removal.sequence_number > chat.last)
        )
    ) THEN
        RAISE EXCEPTION 'harness_event_log is append-only: DELETE is not allowed; use `turnlog erase`';
    END IF;
    RETURN NULL;
END
$$;

DROP TRIGGER append_only ON harness_event_log;
CREATE TRIGGER append_only BEFORE UPDATE OR TRUNCATE ON harness_event_log
    FOR EACH STATEMENT EXECUTE FUNCTION turnlog_refuse_change();
CREATE TRIGGER removals_only AFTER DELETE ON harness_event_log REFERENCING OLD TABLE AS deleted
    FOR EACH STATEMENT EXECUTE FUNCTION turnlog_refuse_other_deletes();
GRANT DELETE ON harness_event_log TO CURRENT_USER;
