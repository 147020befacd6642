"""What a search finds, and what it does not."""

# ruff: noqa: RUF001

import base64
import json
import random
import uuid
from datetime import UTC, datetime

import psycopg
import pytest

from support.erasure import places_with, turn
from support.manual import TODAY
from support.spans import request, span, trace_id
from turnlog.projections.search.words import words_of
from turnlog.schemas import InvalidEventError
from turnlog.schemas.records.removal import EXPIRED

DAY_US = 86_400 * 10**6
SAID = {
    "order": "Where is ORDER #1042? Mail Ann.Lee@Example.com about 123e4567-e89b-12d3-a456-426614174000",
    "longer": "order 10420 costs 1042",
    "german": "Die Hauptstraße in KÖLN",
    "greek": "ΟΔΥΣΣΕΥΣ и МОСКВА",
    "turkish": "İSTANBUL ve ISPARTA",
    "chinese": "我的订单1042号还没有到北京",
    "japanese": "注文をキャンセルしてください。ＡＢＣ１２３",
    "thai": "ฉันต้องการคืนเงินค่าสินค้า",
    "korean": "주문을 취소해 주세요",
    "hindi": "मेरा ऑर्डर कहाँ है।",
    "marks": "Acme™ cafe\u0301 co\u00adoperate nul\0byte \ud800lone",
}
FOUND = {
    "order": [
        "order-1042",
        "Order 1042",
        '"order #1042"',
        "ann.lee@example.com",
        "123E4567-E89B-12D3-A456-426614174000",
    ],
    "german": ["HAUPTSTRASSE", "köln"],
    "greek": ["οδυσσευς", "москва"],
    "turkish": ["istanbul", "ısparta"],
    "chinese": ["订单", "北京", "京", "单", "没有到", "订单1042", "1042号"],
    "japanese": ["キャンセル", "ｷｬﾝｾﾙ", "abc123"],
    "thai": ["คืนเงิน"],
    "korean": ["주문", "주문을 취소"],
    "hindi": ["ऑर्डर", "है"],
    "marks": ["acme", "café", "cooperate", "nul\0byte", "\ud800lone"],
}


def matched(hit):
    return hit.snippet[slice(*hit.match)]


def test_words_phrases_and_ids_are_found_in_any_script_and_case(stored):
    stored.store([stored.event(chat_id, "message.user", {"content": text}) for chat_id, text in SAID.items()])
    stored.index()
    for chat_id, phrases in FOUND.items():
        for phrase in phrases:
            hits = stored.log.search(phrase).hits
            assert [hit.chat_id for hit in hits] == [chat_id], phrase
            assert words_of(matched(hits[0])) == words_of(phrase)
    assert set(stored.chats("#1042")) == {"order", "longer", "chinese"}
    for phrase in ("1042 order", "104", "京北", "订到", "'; DROP TABLE x", "a:* | !b", "\\x"):
        assert stored.log.search(phrase).hits == []


def test_sql_cuts_a_text_into_the_same_words_as_python(stored):
    stored.say("c", "so that the alphabet is filled")
    stored.index()
    rng = random.Random(1)
    codes = [*range(1, 0xD800), *range(0xE000, 0x20100)]
    texts = [*list(SAID.values())[:-1], "x" * 300, "é" * 300]
    texts += ["".join(map(chr, codes[start : start + 4000 : 7])) for start in range(0, len(codes), 4000)]
    texts += ["".join(chr(rng.choice(codes[: rng.choice([128, 1500, 14000])])) for _ in range(500)) for _ in range(10)]
    for text in texts:
        found = stored.connection.execute("SELECT word FROM turnlog_search_words(%s) ORDER BY place", [text])
        assert [word.encode() for (word,) in found] == words_of(text)


@pytest.mark.parametrize("text", ["", "#?!", "word " * 65, "x" * 2001])
def test_a_search_without_a_word_or_with_too_many_is_refused(stored, text):
    with pytest.raises(InvalidEventError, match="search"):
        stored.log.search(text)


def test_a_streamed_message_is_found_as_the_fold_has_it_at_each_moment(stored):
    def send(event_type, **payload):
        stored.write("c", event_type, {"messageId": "m"} | payload)

    send("content.delta", delta="Your re")
    assert stored.chats("re") == ["c"]
    send("content.delta", delta="fund is secret")
    [hit] = stored.hits("refund")
    assert (hit.sequence_number, hit.message_id, hit.role, hit.snippet) == (
        1,
        "m",
        "assistant",
        "Your refund is secret",
    )
    assert stored.chats("re") == []
    send("message.assistant", content="Your refund is secret")
    assert stored.hits("refund") == [hit]
    assert stored.cluster.sql("SELECT state FROM turnlog_search_texts WHERE tenant_id = %s", stored.tenant) == [(None,)]
    send("stream.truncated", keepChars=14)
    assert (stored.chats("secret"), stored.chats("refund is")) == ([], ["c"])
    send("content.correction", content="I cannot say")
    send("message.assistant", content="Your refund is secret")
    assert (stored.chats("refund"), stored.chats("cannot say")) == ([], ["c"])
    send("content.reset")
    assert stored.chats("cannot") == []


def test_a_long_stream_is_neither_read_nor_indexed_again_from_its_start(stored):
    stored.write("c", "content.delta", {"delta": " ".join(f"w{number}" for number in range(10_000))})
    stored.index()
    pieces = "SELECT xmin::text FROM turnlog_search_texts WHERE tenant_id = %s ORDER BY piece"
    before = stored.cluster.sql(pieces, stored.tenant)
    stored.write("c", "content.delta", {"delta": " the end"})
    stored.cluster.sql(
        "DELETE FROM harness_event_log WHERE sequence_number = 1 AND tenant_id = %s", stored.tenant, unguarded=True
    )
    assert stored.chats("w9999 the end") == stored.chats("w5000 w5001") == ["c"]
    assert stored.cluster.sql(pieces, stored.tenant)[1:-1] == before[1:-1] != []


def test_arguments_results_and_errors_are_found_once(stored):
    call = {"toolName": "look_up", "callId": "k1", "args": {"id": "A-17"}}
    stored.write("c", "harness.model.responded", {"response": {"text": None, "toolCalls": [call]}})
    assert [hit.sequence_number for hit in stored.hits("a-17")] == [1]
    stored.write("c", "harness.tool_call.started", call)
    stored.write("c", "harness.tool_call.failed", {"callId": "k1", "error": {"message": "gateway down"}})
    stored.write("c", "harness.tool_call.started", call)
    result = json.dumps({"note": "first\nsecond 北京"})
    stored.write("c", "harness.tool_call.succeeded", {"callId": "k1", "result": result})
    history = [{"role": "user", "content": "only in the prompt"}, {"role": "tool", "content": result}]
    for _ in range(2):
        stored.write("c", "harness.model.called", {"request": {"model": "m", "messages": history}})
    found = [stored.hits(text) for text in ("a-17", "gateway", "second 北京", "only in")]
    assert [(hit.sequence_number, hit.kind, hit.tool_call_id) for [hit] in found] == [
        (2, "arguments", "k1"),
        (3, "result", "k1"),
        (5, "result", "k1"),
        (6, "message", None),
    ]


def test_an_imported_tools_message_and_its_call_give_one_hit(stored):
    call = {"id": "k1", "type": "function", "function": {"name": "look_up", "arguments": '{"id": "A-17"}'}}
    asked = {"role": "assistant", "tool_calls": [call]}
    stored.ingest({"messages": [asked, {"role": "tool", "tool_call_id": "k1", "content": "shipped"}]})
    assert [hit.kind for hit in stored.hits("a-17") + stored.hits("shipped")] == ["arguments", "result"]


def test_every_phrase_of_a_large_offloaded_value_is_found_once_but_not_its_base64(stored):
    image = base64.b64encode(random.Random(1).randbytes(300_000)).decode()
    rows = " ".join(f"id {number}" for number in range(70_000))
    stored.write("c", "tool.completed", {"result": {"rows": rows, "image": image, "last": "z" * 5000 + " needle"}})
    assert stored.log.all_events("c")[0].offloaded
    assert [matched(hit) for hit in stored.hits("NEEDLE")] == ["needle"]
    assert stored.chats("id") == ["c"]
    for number in (*range(950, 1010, 7), 56_789, 69_990):
        assert [matched(hit) for hit in stored.log.search(f"{number} id {number + 1}").hits] == [
            f"{number} id {number + 1}"
        ]
    assert stored.chats(max(words_of(image[5000:6000])[1:-1], key=len).decode()) == []


def test_a_sessions_traces_give_each_turn_once_at_its_first_trace_in_whatever_order_they_come(stored):
    said = ["about parcel 7", "yes", "thanks", "yes"]
    for number in (2, 0, 3, 1):
        stored.ingest(request(turn(number, "s", said[: number + 1])))
        stored.index()
    stored.ingest(request(turn(9, "another session", said[:1])))
    assert stored.chats("parcel") == [trace_id(9), trace_id(0)]
    assert stored.chats("yes") == [trace_id(3), trace_id(1)]


def test_what_a_session_says_anew_without_its_history_is_found_each_time(stored):
    stored.ingest(request(turn(0, "s", ["yes"]), turn(1, "s", ["yes"]), turn(2, "s", ["yes", "yes", "no"])))
    assert stored.chats("yes") == [trace_id(1), trace_id(0)]


def test_a_trace_whose_session_comes_with_its_last_span_repeats_nothing_either(stored):
    stored.ingest(request(turn(0, "s", ["about parcel 7"])))
    stored.ingest(request(turn(1, "", ["about parcel 7", "thanks"])))
    assert len(stored.chats("parcel")) == 2
    stored.ingest(request(span(2, None, {"session.id": "s"}, trace=1)))
    assert (stored.chats("parcel"), stored.chats("thanks")) == ([trace_id(0)], [trace_id(1)])


def test_a_text_that_a_later_trace_still_holds_is_found_there_once_the_first_is_erased(stored):
    stored.ingest(request(turn(0, "s", ["about parcel 7"]), turn(1, "s", ["about parcel 7", "thanks"])))
    stored.index()
    stored.remove(trace_id(0))
    assert stored.log.search("parcel").hits == []
    assert stored.chats("parcel") == stored.chats("thanks") == [trace_id(1)]


def test_expiry_takes_the_old_words_and_leaves_the_new(stored):
    marker = uuid.uuid4().hex
    stored.write("c", "content.delta", {"delta": marker}, session_id=marker)
    stored.index()
    tables = {"turnlog_search_texts", "turnlog_search_chats"}
    assert tables <= places_with(stored.cluster, marker)
    stored.remove("c", EXPIRED)
    stored.write("c", "content.delta", {"delta": "afterwards"})
    assert [hit.snippet for hit in stored.hits("afterwards")] == ["afterwards"]
    assert tables.isdisjoint(places_with(stored.cluster, marker))


def test_the_file_of_the_index_holds_no_word_of_an_erased_chat(stored):
    words = [f"erased{uuid.uuid4().hex}", "龘靐"]
    stored.say("c", " ".join(words))
    assert [stored.chats(word) for word in words] == [["c"], ["c"]]
    stored.connection.execute("SELECT turnlog_search_settle()")
    stored.remove("c")
    stored.index()
    stored.connection.execute("VACUUM turnlog_search_texts")
    stored.connection.execute("CHECKPOINT")
    [(file,)] = stored.cluster.sql("SELECT pg_read_binary_file(pg_relation_filepath('turnlog_search_texts_by_word'))")
    assert [word for word in words if word.encode() in file] == []


def test_each_tenant_has_its_own_digest_of_a_word_and_readers_get_no_secret(stored, neighbour):
    query = "SELECT lexeme FROM turnlog_search_texts, unnest(words) WHERE tenant_id = %s AND positions IS NOT NULL"
    digests = []
    for log in (stored, neighbour):
        log.say("c", "parcel")
        log.index()
        digests += log.cluster.sql(query, log.tenant)
    assert len(set(digests)) == 2
    for role in ("turnlog_analyst", "turnlog_server"):
        with pytest.raises(psycopg.errors.InsufficientPrivilege), stored.connection.transaction():
            stored.connection.execute(f"SET LOCAL ROLE {role}")
            stored.connection.execute("SELECT FROM turnlog_search_secrets")


def test_pages_and_periods_give_every_hit_in_order_through_bursts_and_gaps(stored):
    start_us = 20_000 * DAY_US
    times = [start_us + 1000 * number for number in range(2500)] + [start_us + 7] * 30
    times += [start_us + days * DAY_US for days in (-30_000, -400, -1, 1, 90, 20_000)]
    stored.store([stored.event(f"c{n}", "message.user", {"content": "common"}, at) for n, at in enumerate(times)])
    expected = [chat for _, chat in sorted(((at, f"c{n}") for n, at in enumerate(times)), reverse=True)]
    assert stored.chats("common", limit=499) == expected
    since, before = (datetime.fromtimestamp(start_us // 10**6 + seconds, UTC) for seconds in (1, 2))
    assert stored.chats("common", since=since, before=before, limit=1000) == [f"c{n}" for n in range(1999, 999, -1)]
    assert stored.chats("common", since="1d") == expected[:1]


def entries_read(stored, phrase):
    """Return how many of the index's entries a search as the server takes from Postgres's index of words."""
    returned = "SELECT pg_stat_get_xact_tuples_returned('turnlog_search_texts_by_word'::regclass)"
    with stored.connection.transaction():
        stored.connection.execute("SET LOCAL ROLE turnlog_server")
        stored.connection.execute("SELECT set_config('turnlog.tenant_id', %s, true)", [stored.tenant])
        [(before,)] = stored.connection.execute(returned)
        hits = stored.connection.execute(
            "SELECT * FROM turnlog_search(%s, %s, max_hits => 10)", [stored.tenant, phrase]
        )
        [(after,)] = stored.connection.execute(returned)
    return hits.rowcount, after - before


def test_a_search_reads_few_entries_for_a_rare_word_a_common_one_and_one_that_is_common_next_door(stored, neighbour):
    for log, word in ((stored, "common"), (neighbour, "elsewhere")):
        log.store(
            [log.event(f"c{n}", "message.user", {"content": f"{word} n{n}"}, 10**15 + n * 10**7) for n in range(3000)]
        )
        log.index()
    assert entries_read(stored, "elsewhere") == (0, 0)
    for phrase, hits, most in (("n17", 1, 1), ("common", 10, 500)):
        found, read = entries_read(stored, phrase)
        assert found == hits <= read <= most


def test_an_analyst_and_the_server_search_only_their_own_tenant(stored, neighbour):
    analyst = f"analyst_{uuid.uuid4().hex[:8]}"
    for log in (stored, neighbour):
        log.say("c", "Köln")
        log.index()
    connection = stored.connection
    search = "SELECT chat_id, sequence_number, kind, role FROM turnlog_search(%s, 'KÖLN')"
    with connection.transaction(force_rollback=True):
        connection.execute(f"CREATE ROLE {analyst} IN ROLE turnlog_analyst")
        connection.execute("INSERT INTO turnlog_analysts VALUES (%s, %s)", [analyst, stored.tenant])
        for role, named in ((analyst, neighbour.tenant), ("turnlog_server", stored.tenant)):
            connection.execute(f"SET LOCAL ROLE {role}")
            connection.execute("SELECT set_config('turnlog.tenant_id', %s, true)", [named])
            assert connection.execute(search, [stored.tenant]).fetchall() == [("c", 1, "message", "user")]
            assert connection.execute("SELECT tenant_id FROM turnlog_search_texts").fetchall() == [(stored.tenant,)]
            for other in (neighbour.tenant, None):
                with pytest.raises(psycopg.errors.InsufficientPrivilege), connection.transaction():
                    connection.execute(search, [other])


def test_the_manuals_query_finds_the_row(stored):
    [query] = TODAY.examples("docs/search.md", "pgsql")
    stored.say("other", "order 7")
    stored.say("c", "Order #1042")
    stored.index()
    [(chat_id, _, kind, payload)] = stored.cluster.sql(query.replace("default", stored.tenant))
    assert (chat_id, kind, payload) == ("c", "message", {"content": "Order #1042"})
