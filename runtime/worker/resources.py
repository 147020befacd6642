"""Manages a long-running worker's open files and memory."""

import gc
import resource
import threading
import time

from turnlog.runtime.workarounds.glibc_retained_memory import release_free_memory

_MAX_OPEN_FILES = 2**20
_OPEN_FILES_WITHOUT_HARD_LIMIT = 10240
_OBJECTS_BETWEEN_COLLECTIONS = 200_000
_RELEASE_EVERY_S = 10


def allow_many_open_files() -> None:
    """Raise this process's limit on open files towards its hard limit.

    The usual soft limit is 1,024. Each subscriber holds a socket, and each partition of a table holds a few files.
    """
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    has_hard_limit = hard_limit > 0
    soft_limit = min(hard_limit, _MAX_OPEN_FILES) if has_hard_limit else _OPEN_FILES_WITHOUT_HARD_LIMIT
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft_limit, hard_limit))


def manage_memory() -> None:
    """Tune the garbage collector for batches, and start a thread that gives free memory back to the system.

    Call this once, after the worker's modules are imported: the collector ignores all objects that exist by then.
    """
    gc.freeze()
    # A batch makes many objects and no cycles; collecting after every 700 would only walk them again.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    threading.Thread(target=_release_regularly, name="turnlog-memory", daemon=True).start()


def _release_regularly() -> None:
    while True:
        time.sleep(_RELEASE_EVERY_S)
        gc.collect()  # a failure leaves its batch and its Kafka client in a cycle with the traceback
        release_free_memory()
