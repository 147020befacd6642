"""Projections as readers see them, on the local stack."""

import asyncio
import json
import subprocess
from contextlib import closing

from support.stacks import eventually
from turnlog.producers import resolve_interrupt
from turnlog.projections import interrupts, messages
from turnlog.readers import AsyncEventLog


def delta(writer, text, message="m"):
    return writer.write("content.delta", {"messageId": message, "delta": text}, chat_id="c")


def test_pending_approvals_are_one_indexed_query(stack, writer, log, tenant):
    for chat in "abc":
        writer.write("interrupt.requested", {"interruptId": "i", "note": "a\0b"}, chat_id=chat)
    writer.write("interrupt.requested", {"interruptId": "i"}, chat_id="a", tenant_id=f"{tenant}-other")
    resolve_interrupt(writer, "i", "approve", chat_id="b")
    eventually(lambda: [each.chat_id for each in log.entities(interrupts, status="pending")] == ["a", "c"])
    eventually(lambda: [chat.status for chat in log.chats()] == ["waiting", "active", "waiting"])
    printed = stack.json("projections", "query", "interrupts", "--status", "pending", "--tenant", tenant)
    assert [(each["chatId"], each["state"]["request"]["note"]) for each in printed] == [("a", "a\0b"), ("c", "a\0b")]
    query = f"""SELECT chat_id, state->'request'->>'note' FROM turnlog_entities
        WHERE tenant_id = '{tenant}' AND projection = 'interrupts' AND status = 'pending' ORDER BY chat_id"""
    assert stack.sql(query) == [("a", "a\ufffdb"), ("c", "a\ufffdb")]


def test_state_that_outgrows_a_record_is_folded_on_read(stack, writer, log, tenant):
    for _ in range(200):
        delta(writer, "x" * 30_000)
    delta(writer, "small", "m2")
    eventually(lambda: len(log.live(messages, "c")) == 2)
    assert log.live(messages, "c") == log.fold(messages, "c").state
    assert [len(each.state["content"]) for each in log.entities(messages, status="streaming")] == [6_000_000, 5]
    query = "SELECT status FROM turnlog_entities WHERE tenant_id = %s AND key = 'm'"
    assert stack.sql(query, tenant) == [("(deferred)",)]


def test_state_at_any_point(stack, writer, log, tenant):
    writer.write("session.created", {"config": {"model": "a"}}, chat_id="c")
    writer.write("asset.offloaded", {"s3_key": "k.png"}, chat_id="c", id="asset")
    log.wait_for("c", writer.write("config.updated", {"config": {"model": "b"}}, chat_id="c"))
    assert log.wait_for("c", "asset").payload["mime_type"] == "image/png"
    state = ("state", "c", "--tenant", tenant)
    assert stack.json(*state, "--projection", "config", "--at", 2) == [{"model": "a"}]
    [whole] = stack.json(*state)
    assert (whole["config"], whole["pendingToolCalls"], whole["sequenceNumber"]) == ({"model": "b"}, [], 3)
    assert "there is no projection 'nope'" in stack.run(*state, "--projection", "nope", status=1).stderr


def test_following_gives_stored_then_live_rows_with_no_gap_or_repeat(stack, writer, log, tenant):
    log.wait_for("c", [delta(writer, "a") for _ in range(1500)][-1])
    with stack.spawn("events", "c", "--follow", "--after", 2, "--tenant", tenant, stdout=subprocess.PIPE) as follower:
        try:
            numbers = []
            while len(numbers) < 2998:
                numbers.append(json.loads(follower.stdout.readline())["sequenceNumber"])
                if len(numbers) <= 1500:
                    delta(writer, "b")
        finally:
            follower.terminate()
    assert numbers == list(range(3, 3001))


def test_watching_gives_the_stored_state_then_each_change(stack, writer, log, tenant):
    delta(writer, "a", "first")
    log.wait_for("c", delta(writer, "b"))
    with closing(log.watch(messages, "c", timeout=30)) as changes:
        stored = [next(changes), next(changes)]
        delta(writer, "c")
        seen = [(each.key, each.state["content"], each.sequence_number) for each in (*stored, next(changes))]
    assert seen == [("first", "a", 1), ("m", "b", 2), ("m", "bc", 3)]

    async def resume():
        async with AsyncEventLog(tenant, settings=stack.settings) as reader:
            return (await anext(reader.watch("messages", "c", after=2))).state["content"]

    assert asyncio.run(resume()) == "bc"
