"""This module holds the options that every importer takes."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import tzinfo

from turnlog.schemas.records.event import Chat


@dataclass(frozen=True)
class ImportOptions:
    """These options override or complete what a file says. With none of them set, the file alone decides."""

    tenant_id: str | None = None
    """Every event goes to this tenant, whichever tenant its record names."""
    chat_id: str | None = None
    """Every event goes to this chat, whichever chat its record names."""
    timezone: tzinfo | None = None
    """A `createdAt` that names no time zone is read in this one. Without it, such a record is refused."""
    fetch_artifact: Callable[[Chat, str], bytes] | None = None
    """This function fetches an artifact of a chat by its digest.

    It puts the large values back into rows that `turnlog events` printed with references in their place.
    """
