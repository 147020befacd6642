-- So that the latest chats are found without reading the others. ISO 8601 in UTC sorts as text.
ALTER TABLE turnlog_entities ADD COLUMN last_at text COLLATE "C"
    GENERATED ALWAYS AS (CASE WHEN projection = 'summary' THEN state->>'lastAt' END) STORED;
CREATE INDEX turnlog_entities_by_activity ON turnlog_entities (tenant_id, last_at, chat_id) WHERE last_at IS NOT NULL;

CREATE INDEX harness_event_log_forks ON harness_event_log (tenant_id, chat_id, sequence_number)
    WHERE event_type = 'RunForked';
