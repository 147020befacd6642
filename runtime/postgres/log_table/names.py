"""How the log table, the tables beside it and their roles appear in the catalog of Postgres."""

LOG = "harness_event_log"
"""The name of the log table."""

IS_OURS = "(relname ~ '^turnlog_' OR relname = 'harness_event_log') AND pg_table_is_visible(pg_class.oid)"
"""The condition that a row of `pg_class` has one of turnlog's names."""

OWNER = "turnlog_owner"
"""The role of the operators, who see every tenant."""

ANALYST = "turnlog_analyst"
"""The role whose members see the tenants that they have been granted."""

_WORKERS = ("stamper", "sink", "projector", "checkpointer", "indexer", "lake", "api", "server")

GROUP_ROLES = (OWNER, ANALYST, *(f"turnlog_{worker}" for worker in _WORKERS))
"""Every role that a policy or a right of turnlog's names. None of them can log in."""
