-- Retention takes this for the time of a row that is dated later. No hash covers it.
-- The rows that exist already get the time of this migration, without a rewrite of the table.
ALTER TABLE harness_event_log ADD COLUMN stored_at timestamptz DEFAULT now();

-- The chat's dead letters up to this time are gone. If it is NULL, those up to removed_at are.
ALTER TABLE turnlog_removals ADD COLUMN letters_until timestamptz;

-- Retention looks for old dead letters that name no chat.
GRANT SELECT (tenant_id, chat_id, rejected_at) ON turnlog_dead_letters TO turnlog_checkpointer;
CREATE POLICY retention ON turnlog_dead_letters FOR SELECT TO turnlog_checkpointer USING (true);

-- An erasure also searches the places to which retention exported before. Setting no place forgets them all.
ALTER TABLE turnlog_tenants ADD COLUMN earlier_export_urls text[] NOT NULL DEFAULT '{}';
CREATE FUNCTION turnlog_remember_export_url() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.export_url IS NULL THEN
        NEW.earlier_export_urls := '{}';
    ELSE
        NEW.earlier_export_urls := array_remove(OLD.earlier_export_urls || OLD.export_url, NEW.export_url);
    END IF;
    RETURN NEW;
END
$$;
CREATE TRIGGER remember_export_url BEFORE UPDATE OF export_url ON turnlog_tenants
    FOR EACH ROW WHEN (OLD.export_url IS NOT NULL) EXECUTE FUNCTION turnlog_remember_export_url();

-- An erasure over HTTP looks for the bundles that retention has exported.
ALTER TABLE turnlog_tenants ENABLE ROW LEVEL SECURITY;
CREATE POLICY workers ON turnlog_tenants FOR SELECT TO turnlog_api, turnlog_checkpointer USING (true);
CREATE POLICY tenant_of_the_key ON turnlog_tenants FOR SELECT TO turnlog_server
    USING (tenant_id = nullif(current_setting('turnlog.tenant_id', true), ''));
GRANT SELECT (tenant_id, export_url, earlier_export_urls) ON turnlog_tenants TO turnlog_server;
