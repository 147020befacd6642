"""The types of the rows that a cost is counted from."""

from turnlog.schemas.meanings.run_events import MODEL_FAILED, MODEL_RESPONDED
from turnlog.schemas.meanings.spans import SPAN

RECORDED_TYPES = (MODEL_RESPONDED, MODEL_FAILED)
"""An agent records its own model calls in rows of these types."""

CALL_TYPES = (*RECORDED_TYPES, SPAN)
"""Rows of these types can record a model call. Indexes in the migrations list the same types."""

KEPT_CALL = "turnlog.kept.call"
"""The type of what stays of a removed row of `RECORDED_TYPES`."""

KEPT_SPAN = "turnlog.kept.span"
"""The type of what stays of a removed span."""

KEPT_TYPES = (KEPT_CALL, KEPT_SPAN)
"""Rows of these types are in the table `turnlog_spend`, and never in the log."""
