"""Erasure and expiry. A request travels as an event, and the stamper turns it into the chat's tombstone."""

from typing import Annotated

import msgspec

from turnlog.schemas.errors import InvalidEventError
from turnlog.schemas.payloads.json_text import to_json

ERASED = "turnlog.erased"
"""Closes the chat."""
EXPIRED = "turnlog.expired"
"""Leaves it open."""
TOMBSTONES = frozenset({ERASED, EXPIRED})

Count = Annotated[int, msgspec.Meta(ge=0)]


class RemovalRequest(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    by: str
    removed_before: Count = 0
    """How many of the chat's rows an earlier expiry has taken."""
    only_if_last: Count | None = None
    """An expiry is void if the chat has moved on from this row."""
    chatless_rows: Count = 0
    """Events that belong to no chat have no numbers from which the stamper could count them."""

    @classmethod
    def parse(cls, payload_json: str) -> "RemovalRequest":
        try:
            return msgspec.json.decode(payload_json, type=cls)
        except msgspec.MsgspecError as error:
            raise InvalidEventError(f"not a request to remove a chat: {error}", "invalid_payload") from None

    def tombstone_json(self, last_sequence_number: int) -> str:
        return to_json({"by": self.by, "rows": max(last_sequence_number - self.removed_before, self.chatless_rows)})
