import uuid

import pytest

from support.api import Api, new_key
from support.erasure import places_with, run_with_sub_runs, turn
from support.spans import request, trace_id
from support.stacks import eventually
from turnlog.operations.removal.copies import Copy
from turnlog.operations.removal.erasure import Eraser
from turnlog.replay import Runs
from turnlog.runtime.postgres.log_table.removing import subjects
from turnlog.schemas import Labels

WIDE = {f"field{number}": "x" * 1000 for number in range(300)}


@pytest.fixture
def subject():
    return f"é/{uuid.uuid4().hex}"


def erased_chats(log):
    return sorted(row.chat_id for row in log.query(types="turnlog.erased"))


def test_a_user_is_nowhere_after_an_erasure(stack, tenant, writer, log, subject, monkeypatch):
    writer.label("handed over", Labels(subject, "s", {"t": subject}))
    writer.label("handed over", Labels("bob"))
    writer.label("deferred", Labels(subject))
    writer.write("interrupt.requested", {"interruptId": "i", **WIDE}, chat_id="deferred")
    writer.write("otel.span", {"attributes": {"user.id": subject, **WIDE}}, chat_id="offloaded")
    writer.write("otel.span", {"resource": {"enduser.id": subject}}, chat_id="resource")
    writer.write("session.labelled", {"userId": subject}, chat_id="refused", expected_sequence=9)
    writer.write("signed in", actor_id=subject)
    writer.label("longer id", Labels(subject[:-1]))
    sub_runs = run_with_sub_runs(writer, log, "run", subject)
    writer.label("run", Labels(subject))
    writer.flush()
    expected = sorted(["handed over", "deferred", "offloaded", "resource", "refused", "run", *sub_runs])

    [preview] = stack.json("erase", "--user", subject, "--tenant", tenant, "--json", status=1)
    assert (sorted(preview["chatIds"]), preview["copies"], erased_chats(log)) == (expected, [], [])
    stack.sql("DELETE FROM turnlog_entities WHERE tenant_id = %s AND chat_id = 'run'", tenant)  # as if it lagged
    monkeypatch.setattr(subjects, "_ROWS_PER_QUERY", 3)
    with Eraser(stack.settings, tenant) as eraser:
        erasure = eraser.erase_user(subject, "me")
    assert (erased_chats(log), erasure.rows, erasure.is_complete) == (expected, preview["rows"], True)
    assert places_with(stack, subject, "artifacts") == set()
    again = stack.run("erase", "--user", subject, "--tenant", tenant, "--yes")
    assert "has nothing of the user" in again.stderr


def test_what_a_user_did_in_other_chats_is_named_and_goes_with_the_copies(stack, tenant, writer, log, subject):
    writer.label("own", Labels(subject))
    writer.write("score.recorded", {"name": "n", "value": 1}, chat_id="another's", actor_id=subject)
    writer.write("note", {"n": 1}, id="twice")
    writer.write("note", {"n": 2}, id="twice", actor_id=subject)
    writer.flush()
    said = stack.run("erase", "--user", subject, "--tenant", tenant, "--yes", status=1)
    assert said.stdout.splitlines()[0] == "chat own"
    assert "acted in: another's" in said.stdout and "dead letters of no chat" in said.stdout
    [done] = stack.json("erase", "--user", subject, "--tenant", tenant, "--yes", "--with-copies", "--json")
    assert (done["chatIds"], done["complete"]) == (["another's"], True)
    assert places_with(stack, subject) == set()


def test_a_session_and_a_user_are_erased_over_http_by_their_own_tenants_admin(stack, api, tenant, log, subject):
    session = subject.replace("/", "%2F")
    api.post("/v1/traces", json=request(turn(0, subject, ["Hi"]), turn(1, "other", ["Hi"], {"user.id": "bob"})))
    api.post("/v1/events?chat=moved", json=[{"type": "note", "sessionId": each} for each in (subject, "next")])
    assert api.delete(f"/v1/sessions/{session}").status_code == 403
    with Api(api.base_url, new_key(stack, f"{tenant}-2", ["admin"])) as stranger:
        assert stranger.delete(f"/v1/sessions/{session}").json()["chatIds"] == []
    with Api(api.base_url, new_key(stack, tenant, ["admin"])) as admin:
        assert admin.delete(f"/v1/sessions/{session}?dry_run=true").status_code == 422
        assert admin.delete(f"/v1/sessions/{session}?dryRun=true").json()["chatIds"] == [trace_id(0), "moved"]
        assert erased_chats(log) == []
        done = admin.delete(f"/v1/sessions/{session}")
        assert (done.status_code, done.json()["rows"], erased_chats(log)) == (200, 4, [trace_id(0), "moved"])
        assert admin.delete("/v1/users/bob").json()["chatIds"] == [trace_id(1)]
    assert places_with(stack, subject) == set()
    eventually(lambda: [chat.status for chat in log.find_chats()] == ["erased"] * 3)


def test_a_second_erasure_of_a_user_finds_the_copies_that_the_first_one_left(stack, tenant, writer, log, subject):
    marker = uuid.uuid4().hex
    run_with_sub_runs(writer, log, "run", marker)
    Runs(writer, log).fork("run", log.last_sequence_number("run"), "fork")
    writer.label("run", Labels(subject))
    writer.flush()
    with Api(stack.json("status", "--json")[0]["http_url"], new_key(stack, tenant, ["admin"])) as admin:
        first = admin.delete(f"/v1/users/{subject.replace('/', '%2F')}")
    assert (first.status_code, first.json()["copies"]) == (207, [{"kind": "fork", "chatId": "fork"}])
    assert places_with(stack, subject) == set()
    with Eraser(stack.settings, tenant) as eraser:
        assert eraser.erase_user("another", "me").is_complete
        assert eraser.erase_user(subject, "me").copies == [Copy("fork", "fork")]
        assert eraser.erase_user(subject, "me", with_copies=True).is_complete
    assert places_with(stack, marker) == set()
    assert {row.event_type for row in log.query()} == {"turnlog.erased"}
