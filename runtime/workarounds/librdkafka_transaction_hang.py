"""librdkafka's `send_offsets_to_transaction` can ignore its time-out after a broker restarts, and never return.

The bug is confluentinc/librdkafka#5456. A transaction therefore runs on a thread that its caller can leave behind.
The caller then fences that thread's producer by making a new one with the same transactional id.

Remove this module when the oldest confluent-kafka that turnlog allows has a librdkafka with the fix.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Result = TypeVar("Result")


def call_or_abandon(transact: Callable[[], Result], timeout_s: float) -> Result:
    """Call `transact` on a thread of its own, and return what it returns or raise what it raises.

    Raises TimeoutError if the call has not ended in time. The thread may then still be running.
    """
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            result = transact()
        except Exception as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(result)

    # An executor would not do, since Python waits for an executor's threads when the process exits.
    threading.Thread(target=run, daemon=True).start()
    return outcome.result(timeout_s)
