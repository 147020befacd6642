-- How far the search index has got in each chat.
CREATE TABLE turnlog_search_chats (
    tenant_id     text COLLATE "C" NOT NULL,
    chat_id       text COLLATE "C" NOT NULL,
    version       integer NOT NULL,
    indexed_until bigint NOT NULL,
    session_id    text COLLATE "C",
    PRIMARY KEY (tenant_id, chat_id)
) WITH (fillfactor = 90);
CREATE INDEX turnlog_search_chats_by_session ON turnlog_search_chats (tenant_id, session_id) WHERE session_id IS NOT NULL;
CALL turnlog_protect('turnlog_search_chats', 'turnlog_indexer');
GRANT SELECT, INSERT, UPDATE, DELETE ON turnlog_search_chats TO turnlog_indexer;

-- The index holds digests of words, since vacuum leaves a GIN index's keys in its file, where they would outlive an
-- erasure. Each tenant's digests are keyed with a random secret, which the indexer makes.
CREATE TABLE turnlog_search_secrets (
    tenant_id text COLLATE "C" PRIMARY KEY,
    secret    bytea NOT NULL
);
CALL turnlog_protect('turnlog_search_secrets', 'turnlog_indexer');
GRANT SELECT, INSERT ON turnlog_search_secrets TO turnlog_indexer;

-- The words of each message, and of each tool call's arguments and result. A long text has several pieces.
CREATE TABLE turnlog_search_texts (
    created_at_us   bigint NOT NULL,
    -- The row in which the text begins, and its place among that row's texts. The row's own message has the part 0.
    sequence_number bigint NOT NULL,
    part            integer NOT NULL,
    piece           integer NOT NULL,
    -- The last row that has changed the text. Only the piece 0 is kept up to date in this, and in digest and state.
    last_number     bigint NOT NULL,
    -- See `Source` in projections/search/texts.py. The occurrence numbers the equal texts in one row.
    source          integer NOT NULL,
    occurrence      integer NOT NULL,
    tenant_id       text COLLATE "C" NOT NULL,
    chat_id         text COLLATE "C" NOT NULL,
    key             text COLLATE "C" NOT NULL,
    kind            text NOT NULL,
    role            text,
    -- Equal texts of one session, or of one chat that has no session, have the same digest.
    digest          bytea NOT NULL,
    -- A message that no single row holds is kept here as JSON, so that its deltas are not folded again.
    state           bytea,
    words           tsvector NOT NULL,
    PRIMARY KEY (tenant_id, chat_id, key, piece)
);
CREATE INDEX turnlog_search_texts_by_time ON turnlog_search_texts (tenant_id, created_at_us);
CREATE INDEX turnlog_search_texts_by_digest ON turnlog_search_texts (digest, source) WHERE piece = 0;
CREATE INDEX turnlog_search_texts_by_word ON turnlog_search_texts USING gin (words) WITH (gin_pending_list_limit = 4096);
-- ANALYZE would copy frequent values to pg_statistic, where no erasure reaches them.
ALTER TABLE turnlog_search_texts ALTER words SET STATISTICS 0, ALTER state SET STATISTICS 0;
DO $$
BEGIN
    ALTER TABLE turnlog_search_texts ALTER words SET COMPRESSION lz4, ALTER state SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN
    NULL;
END
$$;
CALL turnlog_protect('turnlog_search_texts', 'turnlog_indexer');
CALL turnlog_show_to_tenants('turnlog_search_texts');
GRANT SELECT, INSERT, DELETE ON turnlog_search_texts TO turnlog_indexer;

-- What stands for each character that does not stand for itself. The indexer fills it, so no locale has a say.
CREATE TABLE turnlog_search_alphabet (
    code   integer PRIMARY KEY,
    folded text NOT NULL
);
CALL turnlog_protect('turnlog_search_alphabet', 'turnlog_indexer');
GRANT SELECT, INSERT ON turnlog_search_alphabet TO turnlog_indexer;

CREATE FUNCTION turnlog_search_fold(original text) RETURNS text LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT string_agg(
        coalesce((SELECT folded FROM turnlog_search_alphabet WHERE code = ascii(letter)), letter), '' ORDER BY place
    ) FROM string_to_table(original, NULL) WITH ORDINALITY AS letters (letter, place);
END;

-- The words of a text, as `words_of` in projections/search/words.py gives them.
CREATE FUNCTION turnlog_search_words(original text)
RETURNS TABLE (place bigint, word text, is_unspaced boolean) LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT row_number() OVER (ORDER BY runs.place, start), coalesce(substr(run[1], start, 2), left(run[2], 100)),
        run[1] IS NOT NULL
    FROM regexp_matches(
        turnlog_search_fold(normalize(turnlog_search_fold(original), NFKC)) COLLATE "C",
        format(
            '([%1$s]+)|([^ %1$s]+)',
            U&'\0e00-\0eff\1000-\109f\1780-\17ff\3005-\30ff\3400-\9fff\ac00-\d7a3' || '\U00020000-\U0003ffff'
        ),
        'g'
    ) WITH ORDINALITY AS runs (run, place), generate_series(1, coalesce(length(run[1]), 1)) AS start;
END;

-- What stands for a word in the index, as `vector_of` in projections/search/vectors.py gives it.
CREATE FUNCTION turnlog_search_digest(secret bytea, word text) RETURNS text LANGUAGE sql STABLE
RETURN left(encode(sha256(secret || convert_to(word, 'UTF8')), 'base64'), 10);

CREATE FUNCTION turnlog_search_lexeme(secret bytea, word text, is_unspaced boolean) RETURNS text LANGUAGE sql STABLE
RETURN CASE WHEN is_unspaced AND length(word) = 2
    THEN turnlog_search_digest(secret, left(word, 1)) || left(turnlog_search_digest(secret, word), 6)
    ELSE turnlog_search_digest(secret, word)
END;

-- The query for a phrase. Where a script has no spaces, the text may go on after the phrase's last character.
CREATE FUNCTION turnlog_search_query(secret bytea, phrase text) RETURNS tsquery LANGUAGE plpgsql STABLE AS $$
DECLARE
    words text[];
    lexemes text[];
    unspaced boolean[];
    last integer;
BEGIN
    SELECT array_agg(word ORDER BY place), array_agg(turnlog_search_lexeme(secret, word, is_unspaced) ORDER BY place),
        array_agg(is_unspaced ORDER BY place), count(*)
    INTO words, lexemes, unspaced, last
    FROM turnlog_search_words(left(phrase, 2000));
    IF last NOT BETWEEN 1 AND 64 OR length(phrase) > 2000 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a search needs 1 to 64 words, in at most 2,000 characters';
    ELSIF unspaced[last - 1] AND length(words[last - 1]) = 2 THEN
        lexemes := lexemes[:last - 1];
    ELSIF unspaced[last] THEN
        lexemes[last] := lexemes[last] || ':*';
    END IF;
    RETURN array_to_string(lexemes, ' <-> ')::tsquery;
END
$$;

-- Each text also has a word for its tenant and its span of time at each of seven levels, from 0.13 s to 51 days and
-- then all time. The index skips through a common word's entries to those of one span, which bounds a search.
CREATE FUNCTION turnlog_search_shift(level integer) RETURNS integer LANGUAGE sql IMMUTABLE
RETURN CASE WHEN level < 6 THEN 17 + 5 * level ELSE 62 END;

CREATE FUNCTION turnlog_search_span(tenant text, at_us bigint, level integer) RETURNS text LANGUAGE sql IMMUTABLE
RETURN to_hex(hashtext(tenant COLLATE "C")) || '.' || to_hex((at_us >> turnlog_search_shift(level)) * 8 + level);

CREATE TYPE turnlog_search_hit AS (
    created_at_us bigint, chat_id text, sequence_number bigint, part integer, kind text, role text, key text
);

-- The texts of a tenant that have a phrase, newest first. To page, pass the last hit's time, chat, row and part.
--
-- Under row-level security Postgres would not use the index for `@@`, so this runs as its owner, and itself applies
-- the rules of the policies.
CREATE FUNCTION turnlog_search(
    tenant text, phrase text, since timestamptz = NULL, before timestamptz = NULL, max_hits integer = 100,
    after_at timestamptz = NULL, after_chat text = '', after_number bigint = 0, after_part integer = 0
) RETURNS TABLE (
    chat_id text, sequence_number bigint, part integer, created_at timestamptz, kind text, role text, key text
) LANGUAGE plpgsql STABLE SECURITY DEFINER SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
#variable_conflict use_column
DECLARE
    caller name := coalesce(nullif(current_setting('role'), 'none'), session_user);
    first_us bigint := greatest(extract(epoch FROM since) * 1000000, -1e18);
    after_us bigint := least(extract(epoch FROM after_at) * 1000000, 1e18);
    last_us bigint := least(extract(epoch FROM before) * 1000000 - 1, after_us);
    wanted tsquery;
    level integer := 0;
    start_us bigint;
    -- Until the search has gone back beyond this time, it is in a span that had too many matches to sort.
    crowded_us bigint;
    matches integer;
    hits turnlog_search_hit[];
BEGIN
    IF NOT coalesce(
        pg_has_role(caller, 'turnlog_owner', 'USAGE')
        OR (pg_has_role(caller, 'turnlog_server', 'USAGE') AND tenant = current_setting('turnlog.tenant_id', true))
        OR (pg_has_role(caller, 'turnlog_analyst', 'USAGE') AND EXISTS (
            SELECT FROM turnlog_analysts WHERE tenant_id = tenant AND pg_has_role(caller, analyst, 'USAGE')
        )),
        false
    ) THEN
        RAISE insufficient_privilege USING MESSAGE = format('%s may not read the tenant %L', caller, tenant);
    END IF;
    IF row_security_active('turnlog_search_texts') AND NOT pg_has_role('turnlog_owner', 'USAGE') THEN
        RAISE insufficient_privilege USING MESSAGE = format(
            'the owner of turnlog_search sees no rows; run GRANT turnlog_owner TO %I', current_user
        );
    END IF;
    WHILE max_hits > 0 LOOP
        SELECT max(created_at_us) INTO last_us FROM turnlog_search_texts
        WHERE tenant_id = tenant AND created_at_us BETWEEN first_us AND last_us;
        EXIT WHEN last_us IS NULL;
        IF wanted IS NULL THEN
            SELECT turnlog_search_query(secret, phrase) INTO STRICT wanted FROM turnlog_search_secrets
            WHERE tenant_id = tenant;
        END IF;
        start_us := greatest(last_us >> turnlog_search_shift(level) << turnlog_search_shift(level), first_us);

        -- The tenant and the time are spelled so that no other index than that of the words can serve them.
        WITH candidates AS MATERIALIZED (
            SELECT created_at_us, chat_id, sequence_number, part, kind, role, key FROM turnlog_search_texts
            WHERE words @@ (wanted && turnlog_search_span(tenant, last_us, level)::tsquery)
                AND tenant_id || '' = tenant AND created_at_us + 0 BETWEEN start_us AND last_us
            LIMIT CASE WHEN level > 0 THEN 2000 END
        ), page AS (
            SELECT * FROM (SELECT DISTINCT * FROM candidates ORDER BY 1 DESC, 2 DESC, 3 DESC, 4 DESC) AS text
            WHERE (created_at_us, chat_id, sequence_number, part) < (after_us, after_chat, after_number, after_part)
                AND sequence_number > coalesce((
                    SELECT removal.sequence_number FROM turnlog_removals AS removal
                    WHERE (removal.tenant_id, removal.chat_id) = (tenant, text.chat_id)
                ), 0)
            ORDER BY 1 DESC, 2 DESC, 3 DESC, 4 DESC LIMIT max_hits
        )
        SELECT (SELECT count(*) FROM candidates), ARRAY(SELECT ROW(page.*)::turnlog_search_hit FROM page)
        INTO matches, hits;

        IF matches = 2000 AND level > 0 THEN
            crowded_us := start_us;
            level := level - 1;
            CONTINUE;
        END IF;
        RETURN QUERY
            SELECT chat_id, sequence_number, part, to_timestamp(created_at_us / 1000000)
                + created_at_us % 1000000 * interval '1 microsecond', kind, role, key
            FROM unnest(hits);
        max_hits := max_hits - cardinality(hits);
        last_us := start_us - 1;
        IF level < 6 AND (crowded_us IS NULL OR last_us < crowded_us) THEN
            level := level + 1;
        END IF;
    END LOOP;
END
$$;

-- Every search reads the index's list of pending entries, so the indexer has it merged when it has caught up.
CREATE FUNCTION turnlog_search_settle() RETURNS bigint LANGUAGE sql SECURITY DEFINER
RETURN gin_clean_pending_list('turnlog_search_texts_by_word');

DO $$
BEGIN
    -- Otherwise a caller's temporary table could stand in for one of these.
    EXECUTE format('ALTER FUNCTION turnlog_search SET search_path = pg_catalog, %I, pg_temp', current_schema());
END
$$;
REVOKE ALL ON FUNCTION turnlog_search, turnlog_search_settle FROM PUBLIC;
GRANT EXECUTE ON FUNCTION turnlog_search TO turnlog_owner, turnlog_server, turnlog_analyst;
GRANT EXECUTE ON FUNCTION turnlog_search_settle TO turnlog_owner, turnlog_indexer;

-- How far the slowest index is behind over all tenants, or no row if no indexer has ever run. It names no tenant.
CREATE FUNCTION turnlog_index_lag() RETURNS TABLE (events bigint, seconds float8)
LANGUAGE sql STABLE SECURITY DEFINER BEGIN ATOMIC
    SELECT coalesce(max(queue.events), 0), coalesce(date_part('epoch', now() - min(oldest)), 0)
    FROM turnlog_indexes, LATERAL (
        SELECT sum(greatest(new_rows, chats, 1)) AS events, min(queued_at) AS oldest FROM (
            SELECT new_rows, CASE WHEN new_rows = 0 THEN cardinality(afters) END AS chats, queued_at
            FROM turnlog_stale_chats WHERE index_name = name LIMIT 100000
        ) AS entries
    ) AS queue
    HAVING count(*) > 0;
END;
REVOKE ALL ON FUNCTION turnlog_index_lag FROM PUBLIC;
GRANT EXECUTE ON FUNCTION turnlog_index_lag TO turnlog_owner, turnlog_server, turnlog_analyst, turnlog_stamper,
    turnlog_sink, turnlog_projector, turnlog_checkpointer, turnlog_indexer;
