"""A Faust app that starts neither a web server nor a producer.

Faust's web server would serve table data on every interface. Its producer only logs a failed send, so the projector
writes its changelogs itself. This can be removed when Faust's settings alone can leave both out.
"""

import faust

from turnlog.runtime.kafka.registry import Framing


class _ConsumerOnly(faust.App.BootStrategy):  # type: ignore[misc]
    enable_web = False
    enable_kafka_producer = False


class ConsumerOnlyApp(faust.App):  # type: ignore[misc]
    """A Faust app that only consumes and recovers its tables."""

    BootStrategy = _ConsumerOnly
    framing: Framing
    """How the stores unframe a record's value. Faust makes the stores itself, and gives them only the app."""
