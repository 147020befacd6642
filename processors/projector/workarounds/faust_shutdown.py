"""Ending a Faust app without its own shutdown, which can hang.

The projector stops only the consumer's thread and then exits. That thread, and the reason for a crash, have only
private names. This can be removed when `App.stop` always returns and a crash's reason is public.
"""

import asyncio

import faust

_STOP_TIMEOUT_S = 8


async def leave_group(app: faust.App) -> None:
    """Try for a few seconds to leave the consumer group, which is a courtesy that speeds up the rebalance."""
    leaving = asyncio.create_task(app.consumer._thread.stop())
    await asyncio.wait([leaving], timeout=_STOP_TIMEOUT_S)


def crash_reason(app: faust.App) -> BaseException | None:
    """Return the error that crashed the app, or None if it has not crashed."""
    reason: BaseException | None = app._crash_reason
    return reason
