"""The requests that erase or expire a chat.

A request travels as an event. The stamper turns it into the chat's *tombstone*: the row that stays when the rows before
it are deleted.
"""

from typing import Annotated

import msgspec

from turnlog.schemas.errors import InvalidEventError
from turnlog.schemas.payloads.json_text import to_json

ERASED = "turnlog.erased"
"""The event type that removes a chat's rows and closes the chat."""
EXPIRED = "turnlog.expired"
"""The event type that removes a chat's rows and leaves the chat open."""
TOMBSTONES = frozenset({ERASED, EXPIRED})
"""The types of removal requests, and of the tombstones that they become."""

Count = Annotated[int, msgspec.Meta(ge=0)]


class RemovalRequest(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    """The payload of a request to remove a chat's rows. `by` says who asks for it."""

    by: str
    removed_before: Count = 0
    """The number of the chat's rows that an earlier expiry has already taken."""
    only_if_last: Count | None = None
    """If this is set, the request is void unless the chat's head still has this sequence number."""
    chatless_rows: Count = 0
    """The number of events without a chat that go. They have no sequence numbers for the stamper to count by."""

    @classmethod
    def parse(cls, payload_json: str) -> "RemovalRequest":
        """Parse a request's payload. Raises InvalidEventError if it is not one."""
        try:
            return msgspec.json.decode(payload_json, type=cls)
        except msgspec.MsgspecError as error:
            raise InvalidEventError(f"not a request to remove a chat: {error}", "invalid_payload") from None

    def tombstone_json(self, last_sequence_number: int) -> str:
        """Return the tombstone's payload, which says who removed how many rows, given the number of the chat's head."""
        numbered_rows = last_sequence_number - self.removed_before
        return to_json({"by": self.by, "rows": max(numbered_rows, self.chatless_rows)})
