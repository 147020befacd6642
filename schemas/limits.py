MIB = 1024 * 1024

# Tenant, session, event and chat ids share one index entry, and Postgres allows it 2,704 bytes.
MAX_ID_BYTES = 512
# jq 1.6 gives up at 128 nested objects, and a payload is printed inside a few more.
MAX_NESTING = 100
MAX_PAYLOAD_BYTES = 4 * MIB
# With an artifact store, the writer moves large values out of payloads above this size.
OFFLOAD_ABOVE_BYTES = 256 * 1024
# 64 MiB of content, with room for the fields around it and for escapes.
MAX_OFFLOADED_PAYLOAD_BYTES = 96 * MIB
MAX_OFFLOADED_NOTE_BYTES = 16 * 1024
# The largest payload with every id at its limit.
MAX_EVENT_BYTES = MAX_PAYLOAD_BYTES + 64 * 1024
# Live state beyond this is not kept, but folded on read.
MAX_STATE_BYTES = 1 * MIB
# What the topics accept: the largest event with its stamp or its reason, and Kafka's framing.
MAX_RECORD_BYTES = 5 * MIB
