"""Telling apart the threads and tasks of an agent, in a way that holds from one process to the next.

Two branches may make the very same call, and on a resume they may come to it in the other order. Threads have no
lasting names, so a branch is known by *marks*: short hashes of the functions on its stack and of their plain arguments.
Marks only choose among recorded calls that are equal, so a change of code never makes them refuse a resume.
"""

import asyncio
import inspect
import re
import sys
import threading
from collections.abc import Collection, Iterator
from datetime import date
from decimal import Decimal
from enum import Enum
from hashlib import sha256
from itertools import islice
from pathlib import PurePath
from traceback import walk_stack
from types import FrameType
from typing import Any
from uuid import UUID

Branch = threading.Thread | asyncio.Task[Any]

_STARTS_OF_BRANCHES = ("asyncio.events", "concurrent.futures.thread", "threading")
_ACQUIRING = (("asyncio.locks", "acquire"), ("threading", "acquire"))
_MAX_FRAMES = 4
_MAX_MEMBERS = 8
_MAX_MARKS = 40
_MAX_TEXT_CHARS = 1000
_MARK_DIGITS = 5
_PLAIN = (str, int, float, bytes, UUID, Decimal, PurePath, date, Enum)
# Even a short hash could confirm a guess.
_SECRET = re.compile("password|secret|token|api_?key", re.IGNORECASE)


def current_branch() -> Branch:
    """Return the task that is running, or else the thread."""
    try:
        return asyncio.current_task() or threading.current_thread()
    except RuntimeError:
        return threading.current_thread()


def marks_of_this_branch() -> list[str]:
    """Return the marks of the agent's outermost functions on the stack of the running thread or task."""
    frames = list(_agents_frames())[::-1][:_MAX_FRAMES]
    return sorted(_marks_of(fact for frame in frames for fact in (*_facts_about(frame), _place_in(frame))))


def is_queued_at_a_lock(marks: Collection[str], loop: asyncio.AbstractEventLoop | None) -> bool:
    """Return whether a task of the loop, or else a thread, waits for a semaphore and is the branch with these marks."""
    if loop:
        stacks = [list(_frames_of_coroutine(task.get_coro())) for task in asyncio.all_tasks(loop)]
    else:
        stacks = [[frame for frame, _ in walk_stack(top)][::-1] for top in sys._current_frames().values()]
    for stack in stacks:
        if any((_module_of(frame), frame.f_code.co_name) in _ACQUIRING for frame in stack):
            outermost = next(filter(_is_the_agents, stack), None)
            if outermost and _marks_of(_facts_about(outermost)).issubset(marks):
                return True
    return False


def _marks_of(facts: Iterator[str]) -> set[str]:
    hashes = (sha256(fact.encode(errors="replace")).hexdigest() for fact in islice(facts, _MAX_MARKS))
    return {each[:_MARK_DIGITS] for each in hashes}


def _frames_of_coroutine(coroutine: Any) -> Iterator[FrameType]:
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame
        coroutine = coroutine.cr_await


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_the_agents(frame: FrameType) -> bool:
    module = _module_of(frame)
    return module not in _STARTS_OF_BRANCHES and not module.startswith(("turnlog.", "asyncio."))


def _place_in(frame: FrameType) -> str:
    return f"{frame.f_code.co_qualname} line {frame.f_lineno - frame.f_code.co_firstlineno}"


def _agents_frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame and _module_of(frame) not in _STARTS_OF_BRANCHES:
        if _is_the_agents(frame):
            yield frame
        frame = frame.f_back


def _facts_about(frame: FrameType) -> Iterator[str]:
    code = frame.f_code
    yield code.co_qualname
    if code.co_name == "<lambda>":
        yield f"lambda at {code.co_firstlineno}"
    arguments = inspect.getargvalues(frame)
    for name in filter(None, (*arguments.args, arguments.varargs, arguments.keywords)):
        value = arguments.locals.get(name)
        yield from _plain_fact(name, value)
        for label, member in islice(_members_of(value), _MAX_MEMBERS):
            if not str(label).startswith("_"):
                yield from _plain_fact(f"{name}.{label}", member)
    # A closure's lists and dicts are mostly what the branches share and change.
    for name in code.co_freevars:
        yield from _plain_fact(name, arguments.locals.get(name))


def _plain_fact(name: str, value: object) -> Iterator[str]:
    if isinstance(value, _PLAIN) and not _SECRET.search(name):
        yield f"{name}={value!r:.{_MAX_TEXT_CHARS}}"


def _members_of(value: object) -> Iterator[tuple[object, object]]:
    """Each copy is made in one step, since another thread may change the original."""
    if isinstance(value, tuple | list):
        return enumerate(value[:_MAX_MEMBERS])
    members = value if isinstance(value, dict) else getattr(value, "__dict__", None)
    if isinstance(members, dict):
        return iter(members.copy().items())
    return ((name, getattr(value, name, None)) for name in getattr(type(value), "__slots__", ()))
