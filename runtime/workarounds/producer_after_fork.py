"""A librdkafka client hangs a forked child that frees it.

Destroying a client waits for its background threads to end. A fork copies the client but not those threads, so the
child would wait for ever, whether in a garbage collection or as the interpreter exits.

Remove it when confluent-kafka no longer destroys a client in a process other than the one that made it.
"""

import ctypes


def never_free(owner: object) -> None:
    """Leak a reference to an object that holds a Kafka client, so that this process never destroys the client."""
    # A reference from a global would not do: the interpreter clears globals as it exits.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))
