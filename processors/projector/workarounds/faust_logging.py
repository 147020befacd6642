"""Quieting Faust and aiokafka.

Faust narrates each step of a service under the name of the module that subclasses it, so its chatter would pass for
turnlog's own. aiokafka logs ten errors a second while Kafka is away. Each part can be removed when its cause is gone.
"""

import logging
from collections.abc import Iterable


def quiet_logs(subclasses: Iterable[type]) -> None:
    """Silence aiokafka, and keep only warnings and errors from the modules of these subclasses of Faust's."""
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    for subclass in subclasses:
        logging.getLogger(subclass.__module__).setLevel(logging.WARNING)
