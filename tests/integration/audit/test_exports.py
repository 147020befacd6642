"""An erasure finds what retention has exported, although the rows that tied those chats together have expired."""

import shutil
import uuid
from datetime import timedelta

import pytest

from support.erasure import run_with_sub_runs, write_turns
from support.spans import trace_id
from turnlog.operations.removal import retention
from turnlog.operations.removal.erasure import Eraser
from turnlog.operations.tenancy.tenants import set_retention
from turnlog.replay import Runs
from turnlog.schemas import Labels

A_CENTURY = timedelta(days=36_500)


@pytest.fixture
def marker():
    return f"marker-{uuid.uuid4().hex}"


@pytest.fixture
def eraser(stack, tenant, tmp_path):
    with Eraser(stack.settings, tenant) as eraser:
        set_retention(eraser.database, tenant, A_CENTURY, str(tmp_path / "archive"))
        yield eraser
        set_retention(eraser.database, tenant, None, None)


@pytest.fixture
def expire(stack, tenant, eraser, monkeypatch):
    def expire_now(*chat_ids):
        """Export and expire these chats, and all events without a chat."""
        monkeypatch.setattr(
            retention, "_idle_chats", lambda *_: (chat for chat in eraser.log.chats() if chat.chat_id in chat_ids)
        )
        [policy] = [each for each in retention.policies(eraser.database) if each.tenant_id == tenant]
        expiries = list(retention.expire(stack.settings, policy._replace(retention=timedelta(0))))
        assert {each.chat.chat_id for each in expiries if not each.problem} >= set(chat_ids)

    return expire_now


def files_with(folder, text):
    return [file for file in folder.rglob("*") if file.is_file() and text in file.read_text()]


def exports(erasure):
    return {copy.chat_id for copy in erasure.copies if copy.kind == "export"}


def test_the_exports_of_expired_forks_and_sub_runs_are_named(writer, log, eraser, expire, marker, tmp_path):
    sub_runs = run_with_sub_runs(writer, log, "run", marker)
    Runs(writer, log).fork("run", log.last_sequence_number("run"), "fork")
    log.wait_for("bystander", writer.write("note", chat_id="bystander"))
    expire("run", "fork", "bystander", *sub_runs)

    for _ in range(2):
        assert exports(eraser.erase_chat("run", "me")) == {"run", "fork", *sub_runs}
    assert eraser.erase_chat("run", "me", with_copies=True).is_complete
    assert [file.name.partition("-")[0] for file in tmp_path.rglob("*") if file.is_file()] == ["bystander"]


@pytest.mark.parametrize("expired", [(0, 2), (0, 1)])
def test_later_traces_are_named_whichever_has_expired(writer, log, eraser, expire, marker, tmp_path, expired):
    write_turns(writer, log, "session", "hello", marker, "go on")
    expire(*map(trace_id, expired))

    for _ in range(2):
        erasure = eraser.erase_chat(trace_id(1), "me")
        assert [copy.chat_id for copy in erasure.copies if copy.kind == "later trace"] == [trace_id(2)]
        assert exports(erasure) == {trace_id(expired[1])}
    assert eraser.erase_chat(trace_id(1), "me", with_copies=True).is_complete
    assert not files_with(tmp_path, marker) and files_with(tmp_path, "hello")


def test_a_users_exports_are_found_in_every_archive_that_the_tenant_has_had(
    tenant, writer, log, eraser, expire, marker, tmp_path
):
    writer.label("own", Labels(marker))
    writer.write("score.recorded", {"name": "n", "value": 1}, chat_id="another's", actor_id=marker)
    writer.write("signed in", actor_id=marker)
    writer.write("signed in", actor_id="bystander")
    writer.flush()
    eraser.workers.await_stored()
    expire("own", "another's")
    set_retention(eraser.database, tenant, A_CENTURY, str(tmp_path))

    assert exports(eraser.erase_user(marker, "me")) == {"own", "another's", None}
    assert eraser.erase_user(marker, "me", with_copies=True).is_complete
    assert not files_with(tmp_path, marker) and files_with(tmp_path, "bystander")


def test_an_archive_that_is_away_may_hold_any_chats_copies(writer, log, eraser, expire, tmp_path):
    for chat_id in ("expired", "stored"):
        log.wait_for(chat_id, writer.write("note", chat_id=chat_id))
    expire("expired")
    shutil.move(tmp_path / "archive", tmp_path / "elsewhere")
    for erasure in (eraser.erase_chat("stored", "me"), eraser.erase_user("ann", "me")):
        [copy] = erasure.copies
        assert "there is no folder" in copy.problem
