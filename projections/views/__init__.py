"""Results that are computed from a chat's rows on request, and are not kept live."""
