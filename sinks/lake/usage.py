"""The lake's small second table, which has the tokens of each tenant, day and model.

No query of the rows could give these sums. One call can have several records in several chats, and an erased chat's
calls still count. So they are copied from the usage index, which has each call once.
"""

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake

from turnlog.runtime.lake.columns import as_batch
from turnlog.runtime.lake.files import as_outage
from turnlog.runtime.lake.table import STORAGE
from turnlog.runtime.postgres.connections import Database
from turnlog.schemas.indexes import USAGE

# Delta leaves a folder alone whose name begins with an underscore.
_FOLDER = "_usage"
_OLD_FILES_STAY_HOURS = 1
_NAMES = {"tenant_id": "string", "day": "date32", "provider": "string", "model": "string"}
_COUNTS = ["calls", "input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens", "reasoning_tokens"]
_SUMS = f"""
    SELECT {", ".join(_NAMES)}, {", ".join(f"least({name}, 9e18)::bigint" for name in _COUNTS)}
    FROM turnlog_daily_usage WHERE {" + ".join(_COUNTS)} > 0 ORDER BY tenant_id, day, model_key
"""


class UsageCopy:
    """Replaces the table's content whenever the sums have changed."""

    def __init__(self, lake_url: str) -> None:
        self._url = f"{lake_url}/{_FOLDER}"
        self._written: pa.RecordBatch | None = None

    def forget(self) -> None:
        """Have the next update write, because another keeper may have."""
        self._written = None

    def update(self, database: Database) -> None:
        """Copy the sums. Until an indexer has run there is no table, since an empty one would be wrong."""
        if not database.fetch("SELECT FROM turnlog_indexes WHERE name = %s", [USAGE.name]):
            return
        sums = as_batch(database.fetch(_SUMS), _NAMES | dict.fromkeys(_COUNTS, "int64"))
        if self._written is not None and sums.equals(self._written):
            return
        properties = {"delta.logRetentionDuration": "interval 1 days"}
        with as_outage():
            write_deltalake(self._url, sums, mode="overwrite", configuration=properties, storage_options=STORAGE)
            table = DeltaTable(self._url, storage_options=STORAGE)
            table.vacuum(_OLD_FILES_STAY_HOURS, dry_run=False, enforce_retention_duration=False)
        self._written = sums
