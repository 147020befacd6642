"""What each role's login and machine must have. The manual's tables of rights say the same."""

from collections.abc import Mapping
from typing import NamedTuple


class Needs(NamedTuple):
    """The rights and the files of one role. Topics and groups are named without the deployment's prefix."""

    database_role: str | None = None
    topics: Mapping[str, str] = {}
    """Kafka's operations, separated by spaces, by the start of the topics' names."""
    groups: Mapping[str, str] = {}
    store: str | None = None
    """Whether it must "read" or "write" the artifact store."""
    has_signing_key: bool = False
    has_public_keys: bool = False


OPERATOR = "operator"
"""Whoever runs `migrate` and the other commands that concern the whole deployment."""

NEEDS = {
    OPERATOR: Needs("turnlog_owner", {"": "READ WRITE DESCRIBE_CONFIGS"}, store="write", has_public_keys=True),
    "writer": Needs(topics={"events": "WRITE"}, store="write"),
    "stamper": Needs("turnlog_stamper", {"events": "READ WRITE", "stamped": "READ WRITE"}, {"stamper": "READ"}),
    "sink": Needs("turnlog_sink", {"stamped": "READ", "projections.": "READ"}, {"sink": "READ"}, store="write"),
    "projector": Needs(
        "turnlog_projector", {"stamped": "READ", "project": "READ WRITE DESCRIBE_CONFIGS"}, {"projector": "READ"}
    ),
    "checkpointer": Needs(
        "turnlog_checkpointer",
        {"stamped": "READ", "events": "WRITE"},
        {"checkpointer": "READ", "stamper": "DESCRIBE"},
        store="write",
        has_signing_key=True,
        has_public_keys=True,
    ),
    "indexer": Needs("turnlog_indexer", store="read"),
    "lake": Needs("turnlog_lake", {"stamped": "READ"}, {"sinks.turnlog-lake": "READ"}),
    "server": Needs(
        "turnlog_api",
        {"events": "WRITE", "": "DESCRIBE_CONFIGS"},
        {"stamper": "DESCRIBE", "projector": "DESCRIBE"},
        store="write",
        has_public_keys=True,
    ),
}
"""The needs of each role."""
