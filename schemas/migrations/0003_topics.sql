-- The topics that this database belongs to, as `turnlog migrate` first found them.
CREATE TABLE turnlog_topics (
    name       text COLLATE "C" PRIMARY KEY,
    topic_id   text COLLATE "C" NOT NULL UNIQUE,
    partitions integer NOT NULL
);

-- How far the sink has flushed. It moves in the same transaction as the rows.
CREATE TABLE turnlog_sink_offsets (
    topic_id    text COLLATE "C" NOT NULL REFERENCES turnlog_topics (topic_id) ON UPDATE CASCADE ON DELETE CASCADE,
    partition   integer NOT NULL,
    next_offset bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (topic_id, partition)
);
