"""Simulated agent traffic."""

import itertools
import random


def agent_mix(count, chats, seed=0, prefix="chat"):
    """Arguments for `write`: turns of a question, a tool call of 0.5 to 30 KB and a streamed answer, interleaved."""
    rng = random.Random(seed)
    words = ["".join(rng.choices("etaoinshrdlucmfw", k=rng.randint(2, 9))) for _ in range(5000)]
    prose = " ".join(rng.choices(words, k=100_000))

    def text(size):
        start = rng.randrange(len(prose) - size)
        return prose[start : start + size]

    def turns():
        for turn in itertools.count():
            call, answer = {"tool_call_id": f"{seed}-t{turn}"}, f"{seed}-a{turn}"
            yield "message.user", {"messageId": f"{seed}-q{turn}", "content": text(200)}, {}
            yield "tool.started", {"toolName": "search", "args": {"query": text(60)}}, call
            yield "tool.completed", {"toolName": "search", "result": text(int(500 * 60 ** rng.random()))}, call
            deltas = [text(rng.randint(4, 24)) for _ in range(rng.randint(20, 80))]
            for delta in deltas:
                yield "content.delta", {"messageId": answer, "delta": delta}, {}
            yield "message.assistant", {"messageId": answer, "content": "".join(deltas)}, {}

    streams = [turns() for _ in range(chats)]
    for _ in range(count):
        chat = rng.randrange(chats)
        event_type, payload, optional = next(streams[chat])
        yield event_type, payload, {"tenant_id": f"tenant-{chat % 20}", "chat_id": f"{prefix}-{chat}", **optional}
