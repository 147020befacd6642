"""A small simulated agent, for the demo. It calls no model."""

import re
import time
from collections.abc import Iterator
from functools import partial

from turnlog.producers import EventLogWriter, record_stream, record_tool_call, resolve_interrupt
from turnlog.readers import EventLog
from turnlog.replay import Run, Runs
from turnlog.schemas.meanings.run_events import ModelResponse

_ANSWER = "Order 1042 arrived damaged, so you are owed $40. A refund needs approval; I am asking for it now."

_FIRST_ORDER = 1042
_TOKEN_PAUSE_S = 0.25
_LOOK_UP_S = 0.4
_TURN_PAUSE_S = 1.5


def ask_for_refund(writer: EventLogWriter, chat_id: str) -> None:
    """Write the first half of a turn, which ends waiting for an approval."""
    write = partial(writer.write, chat_id=chat_id)
    write("session.created", {"config": {"model": "simulated"}})
    write("message.user", {"messageId": "m1", "content": "Can I have a refund for order 1042?"}, actor_type="user")
    with record_tool_call(writer, "find_order", {"order": 1042}, chat_id=chat_id) as call:
        call.result = {"status": "damaged", "usd": 40}
    for _ in record_stream(writer, _tokens(_ANSWER), chat_id=chat_id, message_id="m2"):
        pass
    write("interrupt.requested", {"interruptId": "refund-1042", "action": "refund $40"})


def approve_refund(writer: EventLogWriter, chat_id: str) -> str:
    """Write the second half of the turn, and return the id of its last event."""
    resolve_interrupt(writer, "refund-1042", "approve", chat_id=chat_id, actor_type="user")
    return writer.write(
        "message.assistant", {"messageId": "m3", "content": "Your refund is on its way."}, chat_id=chat_id
    )


def _tokens(text: str) -> Iterator[str]:
    """Yield the text three words at a time, as slowly as a model would."""
    for words in re.findall(r"(?:\S+\s*){1,3}", text):
        time.sleep(_TOKEN_PAUSE_S)
        yield words


_QUESTIONS = ("Where is order {}?", "Can I change the address of order {}?", "Why was I charged twice for order {}?")
_REPLIES = (
    "Order {} left the warehouse yesterday, and the carrier expects to deliver it tomorrow before noon.",
    "Order {} has not been packed yet, so yes. Tell me the new address, and I will pass it to the warehouse.",
    "One of the two charges for order {} is only a hold. Your bank will release it within three working days.",
)


def serve_customers(writer: EventLogWriter, log: EventLog, run_id: str, turns: int) -> None:
    """Execute a run that answers one question a turn, with something of everything that the inspector shows."""
    write = partial(writer.write, chat_id=run_id)

    def stream(number: int) -> ModelResponse:
        reply = _REPLIES[number % len(_REPLIES)].format(_FIRST_ORDER + number)
        message_id = f"a{number}"
        for _ in record_stream(writer, _tokens(reply), chat_id=run_id, message_id=message_id):
            pass
        # Of every four replies, the second is corrected and the third is cut short.
        if number % 4 == 1:
            corrected = reply.replace("so yes", "so yes, until 4 pm")
            write("content.correction", {"messageId": message_id, "content": corrected})
        elif number % 4 == 2:
            write("stream.truncated", {"messageId": message_id, "keepChars": 56, "reason": "the user interrupted"})
        return {"usage": {"inputTokens": 1800 + 150 * number, "cachedInputTokens": 1024, "outputTokens": 40}}

    def turn(number: int, step: Run) -> str:
        order = _FIRST_ORDER + number
        question = _QUESTIONS[number % len(_QUESTIONS)].format(order)
        is_look_up_slow = number % 3 == 0
        write("message.user", {"messageId": f"q{number}", "content": question}, actor_type="user")

        def find_order() -> dict[str, object]:
            nonlocal is_look_up_slow
            time.sleep(_LOOK_UP_S)
            if is_look_up_slow:
                is_look_up_slow = False  # the retry succeeds
                raise TimeoutError("the order service is slow")
            return {"order": order, "status": "paid"}

        step.step("look-up", lambda inner: inner.tool_call("find_order", {"order": order}, find_order))
        if number == 2:
            write("subagent.spawned", {"name": "billing"}, subagent_id="billing")
            step.sub_run("check-charges", lambda sub: sub.step("ask-bank", lambda _: "one is a hold"))
            write("subagent.completed", subagent_id="billing")
            write("interrupt.requested", {"interruptId": "voucher", "action": "send a $5 voucher"})
        messages = [{"role": "user", "content": question}]
        step.model_call(partial(stream, number), provider="openai", model="gpt-4o-mini", messages=messages)
        return "answered"

    def agent(run: Run) -> None:
        for number in range(turns):
            order = _FIRST_ORDER + number
            run.step(f"turn-{number + 1}", partial(turn, number), kind="ai.generate", input={"order": order})
            time.sleep(_TURN_PAUSE_S)

    Runs(writer, log).execute(run_id, agent, manifest={"agent": "simulated support"})
