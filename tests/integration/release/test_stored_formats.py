"""What each release has stored must open, verify and go on in this one.

The tests also run on a new sample of today's code, so that `make_sample.py` is known to work before a release.
"""

import asyncio
import json
import shutil
import tarfile
from hashlib import sha256

import polars as pl
import pytest
from stored.make_sample import make_sample

from support import sample_agents, second_verifier
from support.framework_agents import ANSWER, FRAMEWORKS, QUESTION
from support.manual import ROOT
from support.model_server import ModelServer, Reply
from support.stacks import own_cluster
from turnlog.integrations.openai_agents import TurnlogSession
from turnlog.integrity.chain import row_hash
from turnlog.operations.removal.archive import Archive
from turnlog.operations.removal.subjects import Subject
from turnlog.processors.projector.cursors import standing_of
from turnlog.producers.delivery.addressing import addressee_of
from turnlog.producers.delivery.spool import Spool, writer_folders
from turnlog.readers import EventLog, verify_bundle
from turnlog.readers.lake import LakeAudit
from turnlog.replay import MemoryLog, Runs
from turnlog.runtime.checkpoints import CheckpointStore
from turnlog.runtime.lake.table import Lake
from turnlog.runtime.migrate import _apply_migrations, _build_indexes, _create_migrations_table, set_up_roles
from turnlog.runtime.postgres.connections import connect
from turnlog.runtime.postgres.migrating import scripts
from turnlog.runtime.postgres.migrating.indexes import change_indexes
from turnlog.schemas.avro.block_codec import decode_block
from turnlog.schemas.avro.codec import ENTITIES, EVENTS
from turnlog.sinks.lake.change import Change
from turnlog.sinks.lake.purging import purge

STORED = ROOT / "tests/stored"
TODAY = "today"
FIRST_RELEASE = "0.1.0"
RELEASES = sorted(file.name.removesuffix(".tar.gz") for file in STORED.glob("*.tar.gz"))
SAMPLES = [*RELEASES, TODAY]
LATER_SAMPLES = [each for each in SAMPLES if each != FIRST_RELEASE]


@pytest.fixture(scope="module")
def todays_sample(tmp_path_factory):
    folder = tmp_path_factory.mktemp("today")
    make_sample(tmp_path_factory.mktemp("sampled"), folder / "sample")
    return folder / "sample"


@pytest.fixture(scope="module", params=SAMPLES)
def sample(request, tmp_path_factory):
    """The folder with a release's sample."""
    if request.param == TODAY:
        return request.getfixturevalue("todays_sample")
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(STORED / f"{request.param}.tar.gz") as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture(scope="module")
def restored(sample, stack, tmp_path_factory):
    """The settings of a database that is as the release left it, and has then been migrated."""
    with own_cluster(stack, tmp_path_factory.mktemp("restored")) as cluster:
        settings = cluster.settings.override(
            topic_prefix="turnlog", artifact_url=str(sample / "store"), public_keys=str(sample / "public-keys.pem")
        )
        with connect(settings) as connection:
            set_up_roles(connection)
            create_released_tables(connection, sample)
            load_tables(connection, sample)
            _apply_migrations(connection)
            _build_indexes(connection)
        yield settings


def create_released_tables(connection, sample):
    [dump] = sample.glob("database/*.turnlog_migrations.tsv")
    _header, *lines = dump.read_text().splitlines()
    _create_migrations_table(connection)
    for line in lines:
        name, _applied_at = line.split("\t")
        if scripts.builds_indexes(name):
            change_indexes(connection, scripts.script_of(name))
        else:
            connection.execute(scripts.script_of(name), prepare=False)


def load_tables(connection, sample):
    with connection.transaction():
        # This turns the triggers off, since the sample has the rows that they made.
        connection.execute("SET LOCAL session_replication_role = replica")
        for dump in sorted((sample / "database").iterdir()):
            _place, table, _suffix = dump.name.split(".")
            connection.execute(f"DELETE FROM {table}")
            with connection.cursor().copy(f"COPY {table} FROM STDIN (HEADER MATCH)") as copy:
                copy.write(dump.read_bytes())
    for sequences in sample.glob("sequences.json"):
        for name, value in json.loads(sequences.read_text()).items():
            connection.execute("SELECT setval(%s, %s)", [name, value])


@pytest.fixture
def agents_log(restored):
    """A log in memory with the rows of the sample's agents, in which they can go on."""
    memory = MemoryLog(sample_agents.TENANT)
    with EventLog(sample_agents.TENANT, settings=restored) as log:
        assert all(each.ok for each in log.verify_all())
        for chat_id in log.chat_ids():
            for row in log.iterate(chat_id):
                memory.send(row.to_event())
    assert list(memory.dead_letters()) == []
    return memory


def test_the_first_release_has_a_sample():
    assert FIRST_RELEASE in RELEASES


def test_the_database_artifacts_and_checkpoints(sample, restored):
    with EventLog("sample", settings=restored) as log:
        verified = [(each.chat_id, each.ok, each.rows, each.anchored_through) for each in log.verify_all()]
        assert verified == [("erased", True, 1, 2), ("kept", True, 2, 2)]
        assert len(log.hydrate("kept").tool_calls[0]["result"]) == 270_000
        assert log.live("messages", "kept")[0]["content"] == "nul \0, é"
        assert [letter.code for letter in log.dead_letters()] == ["id_conflict"]
        assert verify_bundle(log.export("kept"), (sample / "public-keys.pem").read_bytes()).anchored_through == 2


def test_the_records(sample):
    records = {file.suffix[1:]: file.read_bytes() for file in (sample / "records").iterdir()}
    row = next(each for each in decode_block(records["stamped"], 0).rows.records() if each.event.chat_id == "kept")
    assert row.row_hash == row_hash(bytes(32), 1, EVENTS.decode(records["events"]))
    assert [letter.code for letter in decode_block(records["dead-letters"], 0).letters] == ["id_conflict"]
    assert ENTITIES.decode(records["messages"]).key == "m"


def test_the_spool(sample, tmp_path):
    [folder] = shutil.copytree(sample / "spool", tmp_path / "spool").iterdir()
    spool = Spool(folder, 0)
    spool.adopt(writer_folders(spool.root))
    assert [EVENTS.decode(record).payload_json for record in spool.segments[0].read()] == ['{"spooled":true}']
    spool.release()


def test_the_bundle(sample):
    bundle = (sample / "bundle.jsonl").read_bytes()
    public_keys = (sample / "public-keys.pem").read_bytes()
    result = verify_bundle(bundle.splitlines(), public_keys)
    assert (result.ok, result.rows) == (True, 2)
    assert second_verifier.check(bundle, public_keys) == 2


@pytest.mark.parametrize("sample", LATER_SAMPLES, indirect=True)
class TestWhatTheFirstReleaseDidNotStore:
    def test_no_released_migration_has_changed(self, sample):
        for name, digest in json.loads((sample / "migrations.json").read_text()).items():
            assert sha256(scripts.script_of(name).encode()).hexdigest() == digest, name

    def test_the_spool_names_its_log(self, sample):
        [spool] = (sample / "spool").iterdir()
        assert [addressee_of(folder).topic_prefix for folder in writer_folders(spool)] == ["turnlog"]

    def test_the_projectors_cursor(self, sample):
        [record] = sample.glob("records/*cursors")
        cursor = ENTITIES.decode(record.read_bytes())
        assert standing_of(cursor.state_json, {"messages": 1}).rebuilt == []

    def test_the_checkpoints_that_verify_the_chats_begin_with_a_roll_up(self, restored):
        store = CheckpointStore(restored)
        [series] = store.series()
        roll_up, *later = store.open(store.files(series))
        assert (roll_up.statement.since, roll_up.statement.number > 1) == (1, True)
        assert {each.statement.since for each in later} == {None}

    def test_erased_calls_and_spans_stay_in_the_bill(self, restored):
        with EventLog("billed", settings=restored) as log:
            assert [row.event_type for row in log.iterate("spent")] == ["turnlog.erased"]
            assert log.report("spent").total.tokens.input == 110
            costs = log.costs(["user"])
            assert {key: row.tokens.input for key, row in costs.items()} == {("ann",): 1, ("",): 110}

    def test_labels_scores_errors_and_search(self, restored):
        with EventLog("billed", settings=restored) as log:
            [chat] = log.find_chats(tags={"feature": "orders"})
            assert (chat.chat_id, chat.user_id, chat.session_id) == ("rated", "ann", "visit")
            assert [(each.name, each.value, each.by) for each in log.scores()] == [("helpful", False, "ann")]
            assert [each.chat_id for each in log.errors()] == ["rated"]
            assert [(hit.chat_id, hit.message_id) for hit in log.search("order 1042").hits] == [("rated", "m")]

    def test_the_lake_verifies_and_its_waiting_tombstone_is_carried_out(self, sample, restored, tmp_path):
        lake = Lake(str(shutil.copytree(sample / "lake", tmp_path / "lake")))
        assert pl.read_delta(f"{lake.url}/_usage").filter(tenant_id="billed")["input_tokens"].sum() == 111
        purge(Change(lake, lambda: None), lake.data_files())
        rows = pl.read_delta(lake.url).sort("tenant_id", "chat_id", "sequence_number")
        assert rows.filter(tenant_id="lake")["event_type"].to_list() == ["note", "turnlog.erased"]
        audit = LakeAudit(settings=restored.override(lake_url=lake.url))
        [results] = audit.check(rows.to_arrow().to_batches())
        assert results["damage"].null_count == len(results)
        assert sum(results["anchored_rows"].to_pylist()) == rows["chat_id"].count() > 20

    def test_an_export_verifies_and_is_found_by_its_user(self, sample):
        archive = Archive(str(sample / "archive"), "archived")
        assert [each.chat_id for each in archive.ties(Subject("user", "ann")).values()] == ["old"]
        [bundle] = (sample / "archive").rglob("*.jsonl")
        assert archive.files(["old"]) == {bundle.name: "old"}
        assert verify_bundle(bundle.read_bytes().splitlines(), (sample / "public-keys.pem").read_bytes()).rows == 1

    def test_a_held_row(self, restored):
        with connect(restored) as connection:
            assert connection.execute("SELECT chat_id, id FROM turnlog_held_rows").fetchall() == [("hit", "held")]
        with EventLog("forged", settings=restored) as log:
            assert log.verify("hit").damage.kind == "inserted"

    def test_a_waiting_run_goes_on(self, agents_log):
        effects = []
        runs = Runs(agents_log, agents_log)
        runs.register("refunds", lambda run: sample_agents.refunds(run, effects))
        runs.answer("waiting", "refund", "approve", by="ann")
        assert [each.chat_id for each in agents_log.due_runs(["refunds"])] == ["waiting"]
        assert (runs.execute("waiting", "refunds"), effects) == (["find", "ann", "pay"], ["pay"])

    def test_an_interrupted_langgraph_thread_goes_on(self, agents_log):
        effects = []
        graph = sample_agents.graph(agents_log, agents_log, effects)
        [asked] = graph.get_state(sample_agents.THREAD).interrupts
        Runs(agents_log, agents_log).answer("graph", asked.id, "approve", by="ann")
        state = graph.invoke(graph.checkpointer.resume_command("graph"), sample_agents.THREAD)
        assert [message.text for message in state.pop("messages")] == ["Refund it.", "May I refund it?"]
        assert state == {"notes": sample_agents.NOTES, "text": sample_agents.LONG_TEXT, "paid": True}
        assert effects == ["pay"]

    @pytest.mark.parametrize("name", FRAMEWORKS)
    def test_a_frameworks_runs_repeat_no_call(self, agents_log, name):
        async def go_on(model):
            async with sample_agents.framework(name, model, agents_log, agents_log) as agent:
                assert await agent.ask(QUESTION, f"{name}-done", session=f"{name}-session") == ANSWER
                assert (model.requests, agent.shop.ran) == ([], [])
                agent.runs.answer(f"{name}-waiting", "refund", "approve", by="ann")
                assert await agent.ask("Refund it.", f"{name}-waiting") == "Refunded."
                assert (len(model.requests), agent.shop.ran) == (1, ["$40"])
                assert "paid 40" in json.dumps(model.requests[0].body)

        with ModelServer(lambda request: Reply("Refunded.")) as model:
            asyncio.run(go_on(model))

    def test_a_session_of_openai_agents_has_its_items(self, agents_log):
        session = TurnlogSession("openai-agents-session", agents_log, agents_log)
        question, *_calls, answer = asyncio.run(session.get_items())
        assert (question["content"], answer["content"][0]["text"]) == (QUESTION, ANSWER)
