CREATE TABLE harness_event_log (
    -- Events that belong to no chat have no chat_id, sequence_number or hashes.
    sequence_number bigint,
    created_at      timestamptz NOT NULL,
    tenant_id       text COLLATE "C" NOT NULL,
    chat_id         text COLLATE "C",
    id              text COLLATE "C" NOT NULL,
    event_type      text COLLATE "C" NOT NULL,
    severity        text NOT NULL,
    actor_type      text NOT NULL,
    prev_hash       bytea,
    row_hash        bytea,
    -- json keeps the producer's bytes; jsonb would rewrite numbers.
    payload         json NOT NULL,
    -- Set only where the text holds a NUL or a lone surrogate, which payload then has as U+FFFD.
    payload_exact   text,
    session_id      text COLLATE "C",
    actor_id        text COLLATE "C",
    tool_call_id    text COLLATE "C",
    subagent_id     text COLLATE "C",
    job_id          text COLLATE "C",
    checkpoint_id   text COLLATE "C",
    request_id      text COLLATE "C",
    domain          text COLLATE "C",
    kind            text COLLATE "C",
    manifest_hash   text COLLATE "C",
    -- Lets a producer tell its own copy of an event from an earlier one.
    delivery_id     text COLLATE "C",
    duration_ms     numeric(15, 3)
);

CREATE UNIQUE INDEX harness_event_log_by_number ON harness_event_log (tenant_id, chat_id, sequence_number);
-- Under row-level security, Postgres would not use a condition with coalesce() to search an index.
CREATE UNIQUE INDEX harness_event_log_by_id
    ON harness_event_log (tenant_id, (CASE WHEN chat_id IS NULL THEN '' ELSE chat_id END), id);
CREATE INDEX harness_event_log_by_session
    ON harness_event_log (tenant_id, session_id, id, (CASE WHEN chat_id IS NULL THEN '' ELSE chat_id END))
    WHERE session_id IS NOT NULL;

CREATE FUNCTION turnlog_refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION '% is append-only: % is not allowed', TG_TABLE_NAME, TG_OP;
END
$$;

CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON harness_event_log
    FOR EACH STATEMENT EXECUTE FUNCTION turnlog_refuse_change();
REVOKE UPDATE, DELETE, TRUNCATE ON harness_event_log FROM PUBLIC, CURRENT_USER;
