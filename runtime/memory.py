"""Keeping a long-running worker's memory down to what it uses."""

import ctypes
import gc
import threading
import time

_EVERY_S = 10


def manage_memory() -> None:
    """Call once, when the worker's modules are imported."""
    gc.freeze()
    # A batch makes many objects and no cycles; collecting after every 700 would only walk them again.
    gc.set_threshold(200_000)
    threading.Thread(target=_release_regularly, name="turnlog-memory", daemon=True).start()


def _release_regularly() -> None:
    # glibc keeps what a backlog needed, for each thread of each Kafka client apart. Other C libraries lack the call.
    trim = getattr(ctypes.CDLL(None), "malloc_trim", lambda _: 0)
    while True:
        time.sleep(_EVERY_S)
        gc.collect()  # a failure leaves its batch and its Kafka client in a cycle with the traceback
        trim(0)
