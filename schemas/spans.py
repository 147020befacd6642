"""What the importer of OpenTelemetry traces writes, and the folds rely on."""

SPAN = "otel.span"
"""Every span is kept as one such event. Its `role` is "model", "tool" or null."""

SPAN_MESSAGE_PREFIX = "otel-"
"""Of message ids that come from the conversation's content, and so are equal in every trace that repeats it."""
