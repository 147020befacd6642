"""Names shared by the importer of OpenTelemetry traces and the folds that read what it writes."""

SPAN = "otel.span"
"""Every span is kept as one event of this type. Its payload's `role` is "model", "tool" or null."""

SPAN_MESSAGE_PREFIX = "otel-"
"""A message id with this prefix comes from the conversation's content, so every trace that repeats it has that id."""
