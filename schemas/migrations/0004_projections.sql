-- The live state of every projection, as the sink flushes it from the projections' topics.
CREATE TABLE turnlog_entities (
    generation            bigint NOT NULL,
    first_sequence_number bigint NOT NULL,
    sequence_number       bigint NOT NULL,
    tenant_id             text COLLATE "C" NOT NULL,
    projection            text COLLATE "C" NOT NULL,
    chat_id               text COLLATE "C" NOT NULL,
    key                   text COLLATE "C" NOT NULL,
    status                text COLLATE "C",
    state                 json,
    -- As payload_exact in the log.
    state_exact           text,
    -- Why there is no state here: it must be folded from the rows. The status is then '(deferred)'.
    deferred              text,
    PRIMARY KEY (tenant_id, projection, chat_id, key)
) WITH (fillfactor = 70);

CREATE INDEX turnlog_entities_by_status ON turnlog_entities (tenant_id, projection, status, chat_id, key)
    WHERE status IS NOT NULL;

-- A new generation makes the projectors fold every chat again.
CREATE TABLE turnlog_projections (
    name       text COLLATE "C" PRIMARY KEY,
    version    integer NOT NULL,
    generation bigint NOT NULL
);

-- The partitions in which every chat has been brought to a generation.
CREATE TABLE turnlog_projection_sweeps (
    name       text COLLATE "C" NOT NULL REFERENCES turnlog_projections,
    partition  integer NOT NULL,
    generation bigint NOT NULL,
    PRIMARY KEY (name, partition)
);
