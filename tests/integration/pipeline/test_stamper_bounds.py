"""No record stops the stamper, and none costs it more than its own size warrants."""

from hashlib import sha256

import psycopg
import pytest
from confluent_kafka import murmur2

from support.awkward import SHAPES, awkward_events
from support.poison import FIRST, POISONS, hidden_lists
from support.samples import event
from support.stacks import new_database
from support.stamping_path import create_tables, stamping_path
from support.work import Work, assert_in_proportion, counted
from turnlog.integrity import stamping
from turnlog.integrity.stamping import stamp_alone
from turnlog.processors.stamper import work as stamper_work
from turnlog.processors.stamper.lookup import Lookup
from turnlog.readers.queries.outcomes import find_outcomes
from turnlog.runtime.kafka.registry import RegistryUnavailableError
from turnlog.runtime.postgres import log_table
from turnlog.runtime.postgres.connections import fetch
from turnlog.schemas.avro.codec import EVENTS
from turnlog.schemas.limits import MIB
from turnlog.schemas.meanings.spans import SPAN
from turnlog.schemas.payloads.json_text import to_json
from turnlog.schemas.records.block import RowColumns
from turnlog.schemas.records.removal import ERASED, EXPIRED
from turnlog.sinks.postgres import tables
from turnlog.sinks.postgres.setting_aside import ChatsSetAside
from turnlog.sinks.postgres.tables import write_rows

LARGE = to_json({"text": "x" * 10_000})


@pytest.fixture(scope="module")
def connection(stack):
    with new_database(stack) as (_name, url), psycopg.connect(url, autocommit=True) as connection:
        create_tables(connection)
        yield connection


@pytest.fixture
def path(connection):
    with stamping_path(connection) as path:
        yield path


def store(path, *events):
    path.stamp([EVENTS.encode(each) for each in events])
    path.flush()


def codes(path):
    return [letter.code for letter in path.letters]


class MeasuredDatabase:
    """Notes how many characters of text each query brings."""

    def __init__(self, connection):
        self.answer_sizes = []
        self._connection = connection

    def fetch(self, query, parameters=()):
        rows = fetch(self._connection, query, parameters)
        self.answer_sizes.append(sum(len(value) for row in rows for value in row if isinstance(value, str)))
        return rows


@pytest.mark.parametrize("earlier_in", ["batch", "overlay", "postgres"])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_work_is_in_proportion_to_the_input(connection, shape, earlier_in):
    def work_at(size):
        records = [EVENTS.encode(each) for each in awkward_events(shape, size)]
        batch_records = len(records) if earlier_in == "batch" else 5
        total = Work()
        with stamping_path(connection) as path:
            for start in range(0, len(records), batch_records):
                with counted() as work:
                    path.stamp(records[start : start + batch_records])
                total.steps += work.steps
                total.allocated_bytes += work.allocated_bytes
                if earlier_in == "postgres":
                    path.flush()
        return total

    assert_in_proportion(work_at, size=10)


@pytest.mark.parametrize("earlier_in", ["overlay", "postgres"])
def test_a_large_event_is_read_once_however_many_batches_use_its_id(path, earlier_in):
    def bytes_for_reusing(event_id, size):
        path.stamp([EVENTS.encode(event(event_id, to_json({"text": "x" * size})))])
        if earlier_in == "postgres":
            path.flush()
        tiny = [EVENTS.encode(event(event_id))]
        path.stamp(tiny)
        with counted() as work:
            path.stamp(tiny)
        path.flush()
        return work.allocated_bytes

    usual = bytes_for_reusing("small", 10)
    assert bytes_for_reusing("large", 250_000) < usual + 125_000
    assert codes(path) == ["id_conflict"] * 4


@pytest.mark.usefixtures("large_rows")
def test_a_fingerprint_tells_a_resend_from_a_conflict(path):
    store(path, event("a", LARGE))
    for payload_json in ("{}", LARGE, LARGE.replace(":", " : "), LARGE.replace("xx", "xy", 1)):
        store(path, event("a", payload_json))
    assert [letter.source_offset for letter in path.letters] == [1, 4]


@pytest.mark.usefixtures("large_rows")
@pytest.mark.parametrize(("chat_id", "removal"), [("c1", EXPIRED), ("", ERASED)])
def test_a_removal_frees_an_id_whose_fingerprint_is_cached(path, chat_id, removal):
    store(path, event("a", LARGE, chat_id=chat_id))
    store(path, event("a", chat_id=chat_id))
    path.stamp([EVENTS.encode(event("z", '{"by":"test"}', chat_id=chat_id, event_type=removal))])
    store(path, event("a", LARGE, chat_id=chat_id))
    assert [row.event.id for row in path.rows] == ["a", "z", "a"]


def test_falling_ids_need_no_look_up_in_a_chat_that_the_stamper_saw_begin(path, connection, monkeypatch):
    write_rows(connection, RowColumns.of([stamping.stamp_alone(event("m", chat_id="older"))]))
    store(path, event("z"), event("z", chat_id="older"))
    asked = []
    real = log_table.contents_by_key
    monkeypatch.setattr(log_table, "contents_by_key", lambda database, keys: asked.extend(keys) or real(database, keys))
    store(path, event("m"), event("m", chat_id="older"))
    store(path, event("m"), event("a"))
    assert asked == [("acme", "older", "m"), ("acme", "c1", "m")]
    assert [row.event.id for row in path.rows] == ["z", "z", "m", "a"]


def test_tiny_events_that_use_the_ids_of_many_large_rows_cost_the_same_however_large_those_are(path):
    def allocated_beside(size):
        ids = [f"{size}-{number}" for number in range(20)]
        store(path, *(event(each, to_json({"text": each + "x" * size})) for each in ids))
        with counted() as work:
            path.stamp([EVENTS.encode(event(each)) for each in ids])
        path.flush()
        return work.allocated_bytes

    assert allocated_beside(250_000) < 2 * allocated_beside(10_000)
    assert codes(path) == ["id_conflict"] * 40


@pytest.fixture(params=["with fingerprints", "as 0.1.0 stored them"])
def large_rows(request, monkeypatch):
    if request.param != "with fingerprints":
        monkeypatch.setattr(tables, "_LARGE_CHARS", 100 * MIB)


@pytest.mark.usefixtures("large_rows")
def test_a_tiny_event_can_be_the_resend_of_a_large_row(path):
    span = {"startTimeUnixNano": "1", "name": "chat"}
    padded_span = to_json(span | {"readByAnotherRelease": "x" * 10_000})
    store(path, event("a", '{"n":' + " " * 10_000 + "1}"), event("b", padded_span, event_type=SPAN))
    store(path, event("a", '{"n":1}'), event("b", to_json(span), event_type=SPAN))
    assert codes(path) == []
    store(path, event("a", '{"n":2}'), event("b", to_json(span | {"name": "tool"}), event_type=SPAN))
    assert codes(path) == ["id_conflict"] * 2


def test_only_a_large_row_has_a_fingerprint_and_its_definition_stays(path, connection):
    store(path, event("a"), event("b", '{"z": 1, "a":' + " " * 10_000 + "2}"))
    stored = fetch(connection, "SELECT fingerprint FROM harness_event_log ORDER BY id")
    assert stored == [(None,), (sha256(b'{"a":2,"z":1}').hexdigest(),)]


def test_large_events_without_fingerprints_are_fetched_a_few_at_a_time(path, connection, monkeypatch):
    monkeypatch.setattr(tables, "_LARGE_CHARS", 100 * MIB)
    events = [event(f"e{number}", to_json({"text": str(number) * 3 * MIB})) for number in range(5)]
    store(path, *events)
    database = MeasuredDatabase(connection)
    found = log_table.contents_by_key(database, [each.key for each in events])
    assert {each.id: each.payload_json for _, each in found} == {each.id: each.payload_json for each in events}
    assert max(database.answer_sizes) < 8 * MIB


@pytest.mark.usefixtures("large_rows")
def test_the_outcomes_of_many_deliveries_of_one_id_fetch_its_row_once(path, connection):
    store(path, event("a", LARGE))
    payloads = [LARGE, *["{}"] * 50]
    deliveries = {n: event("a", text, attributes={"delivery_id": str(n)}) for n, text in enumerate(payloads)}
    database = MeasuredDatabase(connection)
    assert find_outcomes(database, deliveries) == {0: ("duplicate", 1, None)}
    assert sum(database.answer_sizes) < 2 * len(LARGE)


@pytest.mark.parametrize("name", POISONS)
def test_poison_becomes_a_letter_that_postgres_stores(path, name):
    poison = POISONS[name]
    path.stamp([FIRST, poison.value], poison.key)
    path.flush()
    assert codes(path) == [poison.code]


def test_a_full_slice_of_the_largest_letters_fits_in_a_block(path):
    unknown_key = EVENTS.encode(event("e", to_json({"k" * 1000: 1}), event_type=ERASED))
    path.stamp([b"x" * 699] * 1500 + [unknown_key] * 1500, key=b"t" * 512 + b"\0" + b"c" * 512)
    path.flush()
    assert len(path.letters) == 3000


def test_the_id_of_a_stored_row_that_is_too_deep_to_parse_can_be_used_again(path, connection):
    write_rows(connection, RowColumns.of([stamping.stamp_alone(event("a", hidden_lists(2000)))]))
    store(path, event("a"))
    assert codes(path) == ["id_conflict"]


def fail_over_one_event(monkeypatch, module, name, error):
    real = getattr(module, name)

    def failing(*arguments):
        if arguments[-1].id == "b":
            raise error
        return real(*arguments)

    monkeypatch.setattr(module, name, failing)


@pytest.mark.parametrize(("module", "name"), [(stamper_work, "check_event"), (stamping, "row_hash")])
def test_an_unexpected_error_over_one_record_costs_only_that_record(path, monkeypatch, caplog, module, name):
    fail_over_one_event(monkeypatch, module, name, ZeroDivisionError("a secret"))
    store(path, event("a"), event("b"), event("c"))
    assert [(row.sequence_number, row.event.id) for row in path.rows] == [(1, "a"), (2, "c")]
    assert [(letter.event_id, letter.code) for letter in path.letters] == [("b", "internal_error")]
    assert "ZeroDivisionError" in caplog.text
    assert "a secret" not in caplog.text


@pytest.mark.parametrize("error", [RegistryUnavailableError(), MemoryError(), OSError()], ids=repr)
def test_an_outage_is_no_letter(path, monkeypatch, error):
    fail_over_one_event(monkeypatch, stamper_work, "check_event", error)
    with pytest.raises(type(error)):
        store(path, event("a"), event("b"))


def test_a_broken_head_is_no_letter(path, monkeypatch):
    monkeypatch.setattr(Lookup, "heads", lambda self, chats, **_: dict.fromkeys(chats, stamping.Head(1, None)))
    with pytest.raises(TypeError):
        store(path, event("a"))


def test_all_the_poison_passes_through_kafka_into_postgres(stack, log, tenant):
    chat_key = f"{tenant}\0c1".encode()
    [(partition_count,)] = stack.sql(
        "SELECT partitions FROM turnlog_topics WHERE name = %s", stack.settings.events_topic
    )
    partition = murmur2(chat_key, partition_count)
    producer = stack.producer(**{"compression.type": "zstd"})
    offsets = []

    def note(error, message):
        offsets.append(message.offset())

    def send(value, key=None, headers=None):
        # Avro writes a name after its doubled length.
        value = value and value.replace(b"\x08acme", bytes([2 * len(tenant)]) + tenant.encode(), 1)
        producer.produce(stack.settings.events_topic, value, key, partition, note, headers=headers)

    send(FIRST)
    for poison in POISONS.values():
        send(poison.value, poison.key, poison.headers)
    send(EVENTS.encode(event("last")))
    assert producer.flush(60) == 0

    assert log.wait_for("c1", "last", timeout=60).sequence_number == 2
    # The letters are taken out, because every test of the stack would see those that name no tenant.
    query = "DELETE FROM turnlog_dead_letters WHERE source_partition = %s AND source_offset = ANY(%s)"
    letters = stack.sql(f"{query} RETURNING source_offset, code", partition, offsets)
    assert [code for _, code in sorted(letters)] == [poison.code for poison in POISONS.values()]


@pytest.mark.parametrize("flushes", [False, True])
@pytest.mark.parametrize("cuts", [(), (2,), (3,), (2, 3), (2, 3, 5)])
def test_an_event_without_a_chat_that_is_resent_after_its_removal_is_stored_anew(connection, path, cuts, flushes):
    gone = event("gone", chat_id="")
    stays = event("stays", chat_id="")
    removal = event("x", '{"by":"me","part":{"eventIds":["gone"]}}', chat_id="", event_type="turnlog.erased")
    records = [EVENTS.encode(each) for each in (gone, stays, removal, gone, stays, gone)]
    for start, end in zip((0, *cuts), (*cuts, len(records)), strict=True):
        path.stamp(records[start:end])
        if flushes and end == 2:
            path.flush()
    path.flush()
    assert [row.event.id for row in path.rows] == ["gone", "stays", "x", "gone"]
    assert connection.execute("SELECT id FROM harness_event_log ORDER BY 1").fetchall() == [("gone",), ("stays",)]


def test_a_resend_after_its_removal_does_not_get_the_events_without_a_chat_set_aside(connection, path):
    gone = event("gone", chat_id="")
    removal = event("x", '{"by":"me","part":{"eventIds":["gone"]}}', chat_id="", event_type="turnlog.erased")
    store(path, gone)
    rows = RowColumns.of([stamp_alone(removal), stamp_alone(gone)])
    assert len(ChatsSetAside().divert(connection, rows, search=True)) == 2
