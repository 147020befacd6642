"""Pieces from which the tests of durable runs build their agents."""

from contextlib import contextmanager

import pytest

USAGE = {"inputTokens": 100, "outputTokens": 10}


class Crash(BaseException):
    """It ends an execution as an interrupt does: nothing is recorded as having failed."""


class World:
    """What an agent's tools and models have really done, and the points at which it is to crash."""

    def __init__(self):
        self.effects = []
        self.answers = 0
        self._crashed = set()

    def tool(self, run, name, args=None, **options):
        return run.tool_call(name, args, lambda: self.do(name, args), **options)

    def do(self, name, args=None):
        self.effects.append(name if args is None else (name, args))
        return f"{name} {len(self.effects)}"

    def answer(self):
        self.answers += 1
        return {"text": f"answer {self.answers}", "usage": USAGE}

    def crash_once(self, point="crash"):
        if point not in self._crashed:
            self._crashed.add(point)
            raise Crash


def ask(run, call, prompt="Hello", model="gpt-4o-mini", **options):
    messages = [{"role": "user", "content": prompt}]
    return run.model_call(call, provider="openai", model=model, messages=messages, **options)


def raising(error):
    def call(*_):
        raise error

    return call


@contextmanager
def crashing():
    with pytest.raises(Crash):
        yield
