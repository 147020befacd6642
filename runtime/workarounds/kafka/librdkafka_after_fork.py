"""A librdkafka client hangs or crashes a forked child that frees it.

Destroying a client waits for its background threads to end. A fork copies the client but not those threads, so the
child would wait for ever or crash, whether in a garbage collection or as the interpreter exits.

Remove it when confluent-kafka no longer destroys a client in a process other than the one that made it.
"""

import ctypes
import os
from weakref import WeakSet

import confluent_kafka

_clients: WeakSet[object] = WeakSet()


class Producer(confluent_kafka.Producer):
    """The same as its base, but a weak reference can point to it."""


class Consumer(confluent_kafka.Consumer):
    """The same as its base, but a weak reference can point to it."""


def never_free_after_fork(client: object) -> None:
    """See that no child which this process forks ever destroys the client."""
    _clients.add(client)


def _leak_clients() -> None:
    for client in list(_clients):
        # A reference from a global would not do: the interpreter clears globals as it exits.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(client))


os.register_at_fork(after_in_child=_leak_clients)
