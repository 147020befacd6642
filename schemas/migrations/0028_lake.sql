-- What Postgres knows of the log's lake, if it has one.
CREATE TABLE turnlog_lake (
    is_only     boolean PRIMARY KEY DEFAULT true CHECK (is_only),
    url         text NOT NULL,
    table_id    text NOT NULL,
    -- `repair` and `grow` set this where the lake could go on only with rows that are missing, extra or out of order.
    is_outdated boolean NOT NULL DEFAULT false,
    -- The tenant, the chat and the id of the last row that has been copied from the log table, while that goes on.
    filled_to   text[],
    -- The one worker that keeps the table up, and when another may take over.
    keeper      text,
    kept_until  timestamptz NOT NULL DEFAULT '-infinity',
    -- The lake has every row that Postgres had at this time.
    current_at  timestamptz,
    -- How long a removal takes to leave its files. It is NULL while no keeper is at work.
    erasure_s   integer
);
CALL turnlog_protect('turnlog_lake', 'turnlog_lake', 'turnlog_server');
GRANT SELECT, INSERT, UPDATE ON turnlog_lake TO turnlog_lake;
GRANT SELECT (current_at, erasure_s) ON turnlog_lake TO turnlog_server;

-- The sums of turnlog_calls, which the lake copies. Two names together can be too long for an index.
CREATE TABLE turnlog_daily_usage (
    tenant_id          text COLLATE "C" NOT NULL,
    day                date NOT NULL,
    model_key          bytea NOT NULL,
    provider           text COLLATE "C",
    model              text COLLATE "C",
    calls              numeric NOT NULL,
    input_tokens       numeric NOT NULL,
    output_tokens      numeric NOT NULL,
    cached_tokens      numeric NOT NULL,
    cache_write_tokens numeric NOT NULL,
    reasoning_tokens   numeric NOT NULL,
    PRIMARY KEY (tenant_id, day, model_key)
) WITH (fillfactor = 70);
CALL turnlog_protect('turnlog_daily_usage', 'turnlog_indexer', 'turnlog_lake');
GRANT SELECT, INSERT, UPDATE ON turnlog_daily_usage TO turnlog_indexer;

CREATE FUNCTION turnlog_sum_calls() RETURNS trigger LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    sign integer := CASE TG_OP WHEN 'INSERT' THEN 1 ELSE -1 END;
BEGIN
    INSERT INTO turnlog_daily_usage AS sums
    SELECT tenant_id, (created_at AT TIME ZONE 'UTC')::date, sha256(textsend(ROW(provider, model)::text)),
        provider, model, sign * sum(calls), sign * sum(input_tokens), sign * sum(output_tokens),
        sign * sum(cached_tokens), sign * sum(cache_write_tokens), sign * sum(reasoning_tokens)
    FROM changed WHERE terms IS NOT NULL GROUP BY 1, 2, provider, model
    ON CONFLICT (tenant_id, day, model_key) DO UPDATE SET
        calls = sums.calls + excluded.calls,
        input_tokens = sums.input_tokens + excluded.input_tokens,
        output_tokens = sums.output_tokens + excluded.output_tokens,
        cached_tokens = sums.cached_tokens + excluded.cached_tokens,
        cache_write_tokens = sums.cache_write_tokens + excluded.cache_write_tokens,
        reasoning_tokens = sums.reasoning_tokens + excluded.reasoning_tokens;
    RETURN NULL;
END
$$;

CREATE TRIGGER sum_inserted AFTER INSERT ON turnlog_calls REFERENCING NEW TABLE AS changed
    FOR EACH STATEMENT EXECUTE FUNCTION turnlog_sum_calls();
CREATE TRIGGER sum_deleted AFTER DELETE ON turnlog_calls REFERENCING OLD TABLE AS changed
    FOR EACH STATEMENT EXECUTE FUNCTION turnlog_sum_calls();

GRANT SELECT ON harness_event_log, turnlog_topics, turnlog_sink_offsets, turnlog_indexes, turnlog_daily_usage
    TO turnlog_lake;
GRANT SELECT (tenant_id, chat_id) ON turnlog_held_rows TO turnlog_lake;
CREATE POLICY lake ON harness_event_log FOR SELECT TO turnlog_lake USING (true);
CREATE POLICY lake ON turnlog_topics FOR SELECT TO turnlog_lake USING (true);
CREATE POLICY lake ON turnlog_sink_offsets FOR SELECT TO turnlog_lake USING (true);
CREATE POLICY lake ON turnlog_indexes FOR SELECT TO turnlog_lake USING (true);
CREATE POLICY lake ON turnlog_held_rows FOR SELECT TO turnlog_lake USING (true);

-- `doctor` reads these with each worker's login.
GRANT SELECT ON turnlog_migrations, turnlog_rights, turnlog_projections TO turnlog_lake;
CREATE POLICY lake ON turnlog_projections FOR SELECT TO turnlog_lake USING (true);
