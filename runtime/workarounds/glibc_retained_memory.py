"""glibc keeps freed memory for later use, in a separate arena for each thread.

Every Kafka client has several threads, so a worker that has worked off a backlog would keep its peak size for ever.

Remove this module when glibc gives such memory back by itself, or when the workers use another allocator.
"""

import ctypes

# Other C libraries lack the function.
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


def release_free_memory() -> None:
    """Give the allocator's free memory back to the system. Without glibc, this does nothing."""
    if _malloc_trim is not None:
        _malloc_trim(0)  # the argument is the number of spare bytes to keep
