"""`turnlog dead-letters`."""

from argparse import Namespace
from contextlib import suppress
from itertools import chain

import msgspec

from turnlog.cli.data.read import open_log
from turnlog.cli.output import note, print_json, printable
from turnlog.runtime.kafka.registry import Framing, framing_of
from turnlog.schemas import InvalidEventError
from turnlog.schemas.avro.codec import EVENTS
from turnlog.schemas.payloads.json_text import from_json
from turnlog.schemas.records.dead_letter import DeadLetter
from turnlog.schemas.times import EARLIEST_US, LATEST_US, to_iso


def _print_as_event(letter: DeadLetter, framing: Framing) -> None:
    """As `ingest` reads it, with a payload that is not JSON as a string to be mended."""
    try:
        event = EVENTS.decode(framing.unframed(letter.record))
    except InvalidEventError as error:
        note(f"partition {letter.source_partition} offset {letter.source_offset} is left out: {error}")
        return
    try:
        from_json(event.payload_json)
        payload: object = msgspec.Raw(event.payload_json.replace("\n", " ").replace("\r", " "))
    except (ValueError, RecursionError):
        payload = event.payload_json
    fields: dict[str, object] = {"tenantId": event.tenant_id, "chatId": event.chat_id or None, "id": event.id}
    fields |= {"type": event.event_type, "severity": event.severity, "actorType": event.actor_type, **event.attributes}
    if EARLIEST_US <= event.created_at_us <= LATEST_US:
        fields["createdAt"] = to_iso(event.created_at_us)
    with suppress(KeyError, ValueError):
        fields["duration_ms"] = float(event.attributes["duration_ms"])
    print_json(fields | {"payload": payload, **({"rowHash": ""} if "offloaded" in fields else {})})


def dead_letters(arguments: Namespace) -> None:
    with open_log(arguments) as log:
        framing = framing_of(log.settings)
        # Whoever asks for no tenant in particular also gets the records that name none.
        letters = chain(log.dead_letters(), () if arguments.tenant else log.dead_letters(unattributed=True))
        for letter in letters:
            if arguments.events:
                _print_as_event(letter, framing)
            elif arguments.json:
                print_json(letter.as_json())
            else:
                source = f"partition {letter.source_partition} offset {letter.source_offset}"
                names = f" chat {letter.chat_id!r} event {letter.event_id!r}" if letter.tenant_id else ""
                print(printable(f"{to_iso(letter.rejected_at_us)} {source}{names}: {letter.code}: {letter.reason}"))
