MIB = 1024 * 1024

# Tenant, session, event and chat ids share one index entry, and Postgres allows it 2,704 bytes.
MAX_ID_BYTES = 512
# jq 1.6 gives up at 128 nested objects, and a payload is printed inside a few more.
MAX_NESTING = 100
MAX_PAYLOAD_BYTES = 4 * MIB
# The largest payload with every id at its limit.
MAX_EVENT_BYTES = MAX_PAYLOAD_BYTES + 64 * 1024
# Live state beyond this is not kept, but folded on read.
MAX_STATE_BYTES = 1 * MIB
# What the topics accept: the largest event with its stamp or its reason, and Kafka's framing.
MAX_RECORD_BYTES = 5 * MIB
