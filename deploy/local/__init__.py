"""The local stack runs Kafka, Postgres and the workers as processes on one machine.

`stack` is what the commands call. It starts a `supervisor`, which runs each process as a `service` and records it in
the stack's `state`, so that another process can inspect or stop the stack.
"""
