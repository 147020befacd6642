CREATE TABLE turnlog_dead_letters (
    -- Ids that could not be read from the record are empty.
    tenant_id        text COLLATE "C" NOT NULL,
    chat_id          text COLLATE "C" NOT NULL,
    event_id         text COLLATE "C" NOT NULL,
    delivery_id      text COLLATE "C" NOT NULL,
    code             text NOT NULL,
    reason           text NOT NULL,
    rejected_at      timestamptz NOT NULL,
    source_partition integer NOT NULL,
    source_offset    bigint NOT NULL,
    size_bytes       bigint NOT NULL,
    record           bytea NOT NULL
);

CREATE INDEX turnlog_dead_letters_by_event ON turnlog_dead_letters (tenant_id, chat_id, event_id);
CREATE INDEX turnlog_dead_letters_by_time
    ON turnlog_dead_letters (tenant_id, rejected_at, source_partition, source_offset);
