-- The default, pglz, takes most of the time of storing a payload above 2 KB.
DO $$
BEGIN
    ALTER TABLE harness_event_log ALTER COLUMN payload SET COMPRESSION lz4;
    ALTER TABLE turnlog_entities ALTER COLUMN state SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN
    NULL;  -- this server was built without lz4
END
$$;
