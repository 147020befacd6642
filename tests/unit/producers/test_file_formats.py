"""Transcripts in every format, AG-UI's repeats, gzip, other times, and files in no known format."""

import gzip
import io
import json
import tracemalloc
import zipfile
from zoneinfo import ZoneInfo

import pytest

from support.conversations import CONVERSATIONS, LIMA, OSLO
from turnlog.producers.importers import BadRecord, ImportOptions, read_events
from turnlog.projections import Fold
from turnlog.projections.builtin.lifecycles import tool_calls
from turnlog.schemas import Row
from turnlog.schemas.times import now_us, to_iso

NOTE = {"type": "note", "chatId": "c"}
HI = {"role": "user", "content": "Hi"}


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def read(data, **options):
    items = list(read_events(io.BytesIO(data), ImportOptions(**options)))
    bad = [item for item in items if isinstance(item, BadRecord)]
    return [item[1] for item in items if not isinstance(item, BadRecord)], bad


def events_in(data, **options):
    events, bad = read(data, **options)
    assert bad == []
    assert len({event.key for event in events}) == len(events)
    return events


def payloads(events, event_type="message.added"):
    return [json.loads(event.payload_json) for event in events if event.event_type == event_type]


def calls_in(data):
    fold = Fold(tool_calls)
    for number, event in enumerate(events_in(data), start=1):
        call_id = event.attributes.get("tool_call_id")
        fold.apply(Row.of(event.event_type, json.loads(event.payload_json) | {"toolCallId": call_id}, number))
    return [(call["toolCallId"], call["args"], call["result"] or call["status"]) for call in fold.result()]


def asks(call_id, city, **fields):
    call = {"id": call_id, "function": {"name": "weather", "arguments": json.dumps(city)}}
    return {"role": "assistant", "tool_calls": [call], **fields}


def answers(call_id, content, **fields):
    return {"role": "tool", "tool_call_id": call_id, "content": content, **fields}


@pytest.mark.parametrize("name", CONVERSATIONS)
def test_every_format_gives_each_call_once_with_its_result(name):
    first, second = calls_in(lines({"messages": CONVERSATIONS[name]}))
    assert first == ("a", OSLO, "cold")
    assert second[:2] == ("b", LIMA)
    assert "warm" in json.dumps(second[2])


@pytest.mark.parametrize(
    ("field", "name"),
    [
        ("input", "OpenAI Responses"),
        ("contents", "Gemini"),
        ("prompt", "Vercel model messages"),
        ("messages", "LangChain"),
    ],
)
def test_a_request_gives_messages_in_one_shape_and_keeps_their_sources(field, name):
    events = events_in(lines({"system": "Be brief.", field: CONVERSATIONS[name]}))
    messages = payloads(events)
    assert [(each["role"], each["content"], each.get("toolCallId")) for each in messages] == [
        ("system", "Be brief.", None),
        ("user", "Weather?", None),
        ("assistant", "Looking.", None),
        ("tool", "cold", "a"),
        ("tool", "warm", "b"),
        ("assistant", "Mixed.", None),
    ]
    assert messages[2]["toolCalls"][1] == {"callId": "b", "toolName": "weather", "args": LIMA}
    kept = [item for each in messages + payloads(events, "transcript.item") for item in each.get("source", [])]
    kept += [{"role": each["role"], "content": each["content"]} for each in messages]
    assert all(item in kept for item in CONVERSATIONS[name])


@pytest.mark.parametrize(("given", "first", "second"), [("c", "c", "c#2"), ("", "call#1", "call#2")])
def test_reused_and_empty_call_ids_stay_apart(given, first, second):
    messages = [asks(given, OSLO), answers(given, "cold"), asks(given, LIMA), answers(given, "warm")]
    assert calls_in(lines({"messages": messages})) == [(first, OSLO, "cold"), (second, LIMA, "warm")]


def test_a_result_with_an_error_status_fails_its_call():
    assert calls_in(lines({"messages": [asks("c", OSLO), answers("c", "down", status="error")]})) == [
        ("c", OSLO, "failed")
    ]


RELEASED = {
    "00WEWRMKD33897TJYYDS1H6FV7": ("tool.started", '{"toolName":"weather","args":{"city":"Oslo"}}'),
    "00WEWRMKD33897TJYYDS1J6FV6": (
        "message.added",
        '{"messageId":"00WEWRMKD33897TJYYDS1J6FV6","role":"tool","tool_call_id":"","content":"cold"}',
    ),
    "00WEWRMKD33897TJYYDS1J6FV7": ("tool.completed", '{"toolName":"weather","result":"cold"}'),
    "00FX576X6G94C6W4AY6X2NZV05": ("note", '{"timestamp":1772366400}'),
    "008PETE5Y9TEWR6Q5J9NFQMYBV": ("message.added", '{"role":"user","content":"Hi","messageId":"1"}'),
    "008PETE5Y9TEWR6Q5J9NFRMYBT": ("RunCompleted", "{}"),
}


def test_events_keep_the_ids_of_release_0_1_0():
    transcript = {"id": "t", "system": "Be brief.", "messages": [asks("", OSLO), answers("", "cold")]}
    events = events_in(lines(transcript, NOTE | {"timestamp": 1772366400}, *run("r", snapshot(*FIRST_TURN))))
    stored = {event.id: (event.event_type, event.payload_json) for event in events}
    for event_id, expected in RELEASED.items():
        assert stored[event_id] == expected


@pytest.mark.parametrize("name", ["OpenAI chat", "OpenAI Responses", "Gemini", "Pydantic AI", "AG-UI"])
def test_messages_may_be_the_lines_or_the_array_of_a_file(name):
    messages = CONVERSATIONS[name]
    assert calls_in(lines(*messages)) == [("a", OSLO, "cold"), ("b", LIMA, "warm")]
    assert payloads(events_in(lines(messages))) == payloads(events_in(lines(*messages)))


def test_each_array_and_each_named_conversation_is_a_chat():
    assert len({event.chat_id for event in events_in(lines([HI, HI], [HI]))}) == 2
    named = [HI | {"conversation_id": chat} for chat in "aba"]
    assert [event.chat_id for event in events_in(lines(*named))] == ["a", "a", "b"]


def test_lines_of_messages_may_grow():
    short, whole = (payloads(events_in(lines(*[HI] * count), chat_id="c")) for count in (1, 2))
    assert whole[:1] == short


def test_lines_of_many_chats_wait_on_disk():
    said = [f"{number:04}" * 10_000 for number in range(1000)]
    file = io.BytesIO(lines(*(HI | {"content": text, "threadId": f"t{n % 100}"} for n, text in enumerate(said))))
    tracemalloc.start()
    try:
        order = [line for line, event in read_events(file, ImportOptions()) if said[line - 1] in event.payload_json]
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert order == [line for first in range(1, 101) for line in range(first, 1001, 100)]
    assert peak_bytes < 20_000_000


@pytest.mark.parametrize("levels", [150, 600, 900])
def test_a_line_that_nests_too_deeply_costs_only_its_message(levels):
    deep = f'{{"role": "user", "content": "Hi", "more": {"[" * levels}{"]" * levels}}}\n'.encode()
    events, bad = read(lines(HI) + deep + lines(HI | {"temperature": 0.5}))
    assert [each.line for each in bad] == [2]
    assert payloads(events)[1]["source"] == [HI | {"temperature": 0.5}]


def test_a_file_of_events_has_no_bare_messages():
    events, [bad] = read(lines({"type": "message", **HI}, HI))
    assert ([event.event_type for event in events], bad) == (["message"], BadRecord(2, 'the record has no "type"'))


def run(run_id, *events, given=()):
    started = {"type": "RUN_STARTED", "threadId": "t", "runId": run_id, "input": {"messages": given}}
    return [started, *events, {"type": "RUN_FINISHED"}]


def snapshot(*messages):
    return {"type": "MESSAGES_SNAPSHOT", "messages": messages}


def streamed(city):
    return {"type": "TOOL_CALL_CHUNK", "toolCallId": "c", "toolCallName": "weather", "delta": json.dumps(city)}


def result(content):
    return {"type": "TOOL_CALL_RESULT", "toolCallId": "c", "content": content}


FIRST_TURN = [HI | {"id": "1"}, asks("c", OSLO, id="2"), answers("c", "cold", id="3")]
RENAMED = [message | {"id": "new" + message["id"]} for message in FIRST_TURN]


@pytest.mark.parametrize(
    "events",
    [
        run("r", snapshot(*FIRST_TURN), snapshot(*FIRST_TURN), snapshot(*RENAMED)),
        run("r", streamed(OSLO), snapshot(*FIRST_TURN)) + run("s", given=FIRST_TURN),
        run("r", streamed(OSLO)) + run("s", given=FIRST_TURN[2:]),
        run("r", streamed(OSLO)) + run("s", streamed(OSLO), result("cold"), snapshot(*FIRST_TURN)),
        run("r", result("cold"), snapshot(*FIRST_TURN)),
        run("r", streamed(OSLO), snapshot(asks("c", LIMA), answers("c", "cold"))),
    ],
)
def test_an_agui_call_counts_once_wherever_it_is_told(events):
    assert calls_in(lines(*events)) == [("c", OSLO, "cold")]


@pytest.mark.parametrize("city", [OSLO, LIMA])
@pytest.mark.parametrize("history", [FIRST_TURN, []])
def test_an_agui_call_id_may_come_again_for_another_call(city, history):
    second_turn = [asks("c", city, id="4"), answers("c", "warm", id="5")]
    first = run("r", streamed(OSLO), result("cold"), snapshot(*FIRST_TURN))
    second = run("s", streamed(city), snapshot(*history, *second_turn), given=history)
    third = run("u", given=FIRST_TURN + second_turn)
    assert calls_in(lines(*first, *second, *third)) == [("c", OSLO, "cold"), ("c#2", city, "warm")]


def test_gzip_gives_the_same_events_also_when_files_were_joined():
    data = lines(NOTE, NOTE)
    assert [event.id for event in events_in(gzip.compress(data) * 2)] == [event.id for event in events_in(data * 2)]


@pytest.mark.parametrize(
    ("end", "tail", "cause"),
    [(1, b"", "damaged"), (12, b"", "cut off"), (-9, b"", "cut off"), (-8, b"12345678", "damaged")],
)
def test_a_broken_gzip_file_gets_one_error(end, tail, cause):
    _, [bad] = read(gzip.compress(lines(*[NOTE] * 500))[:end] + tail)
    assert f"the gzip file is {cause}" in bad.reason


@pytest.mark.parametrize(
    ("fields", "zone", "warning"),
    [
        ({"recordedAt": "2026-03-01T12:00:00Z", "timestamp": 1}, None, None),
        ({"recorded_at": "2026-03-01T13:00:00"}, ZoneInfo("Europe/Paris"), None),
        ({"timestamp": 1772366400000}, None, None),
        ({"timestamp": 1672366400, "createdAt": 1772366400}, None, None),
        ({"timestamp": "2026-03-01 12:00:00"}, None, "read as UTC"),
        ({"recordedAt": "soon", "timestamp": 1772366400.0}, None, "recordedAt is not a time"),
    ],
)
def test_other_fields_give_the_time_and_stay_in_the_payload(fields, zone, warning):
    warnings = []
    event, _ = events_in(lines(*[NOTE | fields] * 2), timezone=zone, warn=lambda _, cause: warnings.append(cause))
    assert to_iso(event.created_at_us) == "2026-03-01T12:00:00.000000Z"
    assert json.loads(event.payload_json).keys() == fields.keys() - {"createdAt"}
    assert [warning in cause for cause in warnings] == ([True] if warning else [])


@pytest.mark.parametrize("timestamp", [12.5, "00:01:02", "0001-01-01T00:00:00Z", {"seconds": 1}])
def test_a_timestamp_that_is_no_time_does_not_cost_its_event(timestamp):
    before_us = now_us()
    [event] = events_in(lines(NOTE | {"timestamp": timestamp}))
    assert event.created_at_us >= before_us


def zipped(data):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("events.jsonl", data)
    return archive.getvalue()


UNKNOWN_FILES = {
    "CSV": b"role,content\n" + b'user,"Hi"\n' * 50,
    "gzipped CSV": gzip.compress(b"1,2\n" * 12_000),
    "zip": zipped(lines(NOTE, NOTE, NOTE)),
    "Parquet": b"PAR1\x15\x04\x15\n" * 50,
    "protobuf": b'\n\xa1\x02\n\x12\n {"type":"text"}\n\x03abc',
    "UTF-16": lines(NOTE, NOTE).decode().encode("utf-16"),
    "text": b"[INFO] 2026-03-01 started\n" * 50,
    "other JSON": lines(*[{"instruction": "Add.", "input": "1 1", "output": "2"}] * 50),
    "prompts and answers": lines(*[{"model": "m", "prompt": "Hi", "response": "Hello"}] * 2),
    "people": lines(*[{"role": "user", "name": "Ada"}] * 2),
    "Claude Code": lines(
        {"type": "queue-operation", "sessionId": "s"},
        {"type": "user", "parentUuid": None, "isSidechain": False, "sessionId": "s", "message": HI},
    ),
    "Codex": lines({"timestamp": "2026-03-01T12:00:00Z", "type": "session_meta", "payload": {"id": "s"}}),
}


@pytest.mark.parametrize("chat_id", [None, "c"])
@pytest.mark.parametrize("name", UNKNOWN_FILES)
def test_a_file_in_no_known_format_gets_one_message(name, chat_id):
    events, [bad] = read(UNKNOWN_FILES[name], chat_id=chat_id)
    assert events == []
    assert all(words in bad.reason for words in ("no known format", "transcripts", "OTLP", "AG-UI"))


@pytest.mark.parametrize("count", [2, 80])
def test_another_tools_log_needs_a_chat(count):
    log = lines(*[{"type": "said", "session_id": "s", "text": "Hi"}] * count)
    events, [bad] = read(log)
    assert (events, "--chat" in bad.reason) == ([], True)
    assert len(events_in(log, chat_id="c")) == count


@pytest.mark.parametrize(
    "record",
    [
        {"type": "deployed", "version": 3},
        {"type": "clicked", "sessionId": "s", "payload": {}},
        {"type": "user", "chatId": "c", "uuid": "u", "sessionId": "s", "message": HI},
        {"type": "tool.started", "sessionId": "s"},
    ],
)
def test_own_events_are_stored_and_bad_lines_before_them_are_each_reported(record):
    events, bad = read(b"a title\n42\n{}\n" + lines(record))
    assert (len(events), [each.line for each in bad]) == (1, [1, 2, 3])
