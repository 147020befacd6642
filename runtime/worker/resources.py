"""A long-running worker's open files and memory."""

import ctypes
import gc
import resource
import threading
import time

_EVERY_S = 10


def allow_many_open_files() -> None:
    """The usual soft limit is 1,024, and each subscriber holds a socket, and each table's partition a few files."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 2**20) if most > 0 else 10240, most))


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
