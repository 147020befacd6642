"""Checking a chat in Postgres against its own hashes, and against the signed checkpoints."""

import time
from collections.abc import Callable, Iterator
from functools import cache
from heapq import merge
from itertools import chain, groupby

from turnlog.integrity.bundle import BundleError
from turnlog.integrity.chain_walk import ChainWalk, Damage, Verification
from turnlog.integrity.checkpoint import Checkpoint
from turnlog.readers.queries.selection import Selection, paged
from turnlog.readers.verification.anchors import Anchor, Anchors, Coverage
from turnlog.runtime.checkpoints import partition_of
from turnlog.runtime.postgres.log_table import PAGE_ROWS, ROW_COLUMNS
from turnlog.schemas import Row
from turnlog.schemas.payloads.json_text import queryable
from turnlog.schemas.payloads.manifests import MANIFEST_TYPE
from turnlog.schemas.records.event import NO_CHAT, written_digest

_COLUMNS = f"{ROW_COLUMNS}, CASE WHEN payload_exact IS NOT NULL THEN payload::text END"

_MANIFEST_LAG_S = 5
_TOMBSTONE_LAG_S = 5

_UNNUMBERED = """
    SELECT id FROM harness_event_log WHERE tenant_id = %(tenant)s AND chat_id = %(chat)s AND sequence_number IS NULL
    UNION ALL
    SELECT id FROM harness_event_log WHERE tenant_id = %(tenant)s AND chat_id = %(chat)s AND sequence_number < 1
    LIMIT 1
"""


def stored_manifest(selection: Selection, manifest_hash: str) -> Row | None:
    row = selection.event(NO_CHAT, manifest_hash)
    intact = row and row.event_type == MANIFEST_TYPE and f"sha256:{written_digest(row.to_event())}" == manifest_hash
    return row if intact else None


class Verifier:
    def __init__(self, selection: Selection, resolve: Callable[[Row], Row], anchors: Anchors | None) -> None:
        self._selection, self._resolve, self._anchors = selection, resolve, anchors

    def verify(self, chat_id: str) -> Verification:
        if self._anchors:
            self._anchors.refresh(chat_id)
        return self._verify_as_anchored(chat_id)

    def verify_all(self) -> Iterator[Verification]:
        stored = (chat.chat_id for page in self._selection.chats() for chat in page)
        if not (anchors := self._anchors):
            yield from map(self._verify_as_anchored, stored)
            return
        anchors.refresh()
        pages: Iterator[list[str]] = paged(lambda last: anchors.chats_after(last or "", PAGE_ROWS))
        chat_ids = groupby(merge(stored, chain.from_iterable(pages)))
        yield from (self._verify_as_anchored(chat_id) for chat_id, _ in chat_ids)
        for problem in sorted(each.problem for each in anchors.coverage() if each.problem):
            yield Verification("", 0, "", Damage(0, "checkpoint", problem))

    def proof_of(self, chat_id: str, timeout_s: float) -> tuple[Anchor, Checkpoint]:
        """For the rows that are stored by now, which must verify."""
        if not self._anchors:
            raise BundleError("a bundle needs the checkpoints; set TURNLOG_ARTIFACT_URL as the checkpointer has it")
        last, deadline = self._selection.last_sequence_number(chat_id), time.monotonic() + timeout_s
        while True:
            self._anchors.refresh(chat_id)
            anchor = next((each for each in self._anchors.of(chat_id) if each.sequence_number >= last), None)
            is_ready = anchor and anchor.sequence_number <= self._selection.last_sequence_number(chat_id)
            if is_ready or time.monotonic() > deadline:
                break
            time.sleep(0.25)
        if damage := self._verify_as_anchored(chat_id).damage:
            raise BundleError(f"the chat does not verify: {damage.message}")
        if not is_ready or not anchor:
            raise BundleError(
                f"no checkpoint has covered row {last} within {timeout_s:g} s; is the checkpointer running?"
            )
        return anchor, self._anchors.checkpoint_of(anchor)

    def _verify_as_anchored(self, chat_id: str) -> Verification:
        """An erasure in the middle of the walk makes it start again."""
        while True:
            first = self._selection.first_sequence_number(chat_id)
            result = self._verify(chat_id)
            if result or first >= self._selection.first_sequence_number(chat_id) or not first:
                return result

    def _verify(self, chat_id: str) -> Verification:
        walk = ChainWalk(chat_id, self._resolve, self._has_manifest)
        coverage = self._anchors.coverage(chat_id) if self._anchors else []
        anchors = self._anchors.of(chat_id) if self._anchors else []
        # Read before the rows, this is a bound on what they must include.
        owed = self._last_flushed(anchors)
        damage = self._walk(walk, anchors) or self._unnumbered(chat_id) or _shortfall(walk, owed, anchors)
        if not damage and (problem := next((each.problem for each in coverage if each.problem), None)):
            damage = Damage(0, "checkpoint", problem)
        if not damage and (tombstone := walk.tombstone) and anchors:
            anchors, damage = self._confirm(tombstone, anchors)
        reached = [anchor for anchor in anchors if anchor.sequence_number <= walk.last_number][-1:]
        anchored_through = reached[0].sequence_number if reached else 0
        if not damage and anchored_through < walk.last_number and self._has_seen_all(coverage):
            number = anchored_through + 1
            damage = Damage(number, "inserted", f"the rows from {number} on never passed through Kafka")
        if damage:
            return walk.result(damage)
        awaited_rows = max(anchors[-1].sequence_number - walk.last_number, 0) if anchors else 0
        signed_at = reached[0].signed_at if reached else None
        return walk.result(None, anchored_through=anchored_through, anchored_at=signed_at, awaited_rows=awaited_rows)

    def _walk(self, walk: ChainWalk, anchors: list[Anchor]) -> Damage | None:
        hashes: dict[int, set[str]] = {}
        for anchor in anchors:
            hashes.setdefault(anchor.sequence_number, set()).add(anchor.row_hash)
        vouched = 0
        for page in paged(lambda _: self._selection.chat_page(walk.chat_id, walk.last_number, {}, columns=_COLUMNS)):
            for values in page:
                row = Row(*values[:-1])
                number = row.sequence_number
                if queryable(row.payload_json) != (values[-1] or row.payload_json):
                    return Damage(
                        number, "altered", f"the payload of row {number} is not the copy of its payload_exact"
                    )
                if damage := walk.step(row):
                    return damage
                if number in hashes:
                    if hashes[number] != {row.row_hash.hex()}:
                        reason = (
                            f"row {number} is not the one that was signed: the chain is rewritten after row {vouched}"
                        )
                        return Damage(number, "rewritten", reason)
                    vouched = number
        return None

    def _unnumbered(self, chat_id: str) -> Damage | None:
        for (event_id,) in self._selection.database.fetch(
            _UNNUMBERED, {"tenant": self._selection.tenant_id, "chat": chat_id}
        ):
            return Damage(0, "inserted", f"event {event_id!r} stands outside the chain, with no valid sequence number")
        return None

    def _sink_offset(self, topic_id: str, series: str) -> int | None:
        query = "SELECT next_offset FROM turnlog_sink_offsets WHERE (topic_id, partition) = (%s, %s)"
        found = self._selection.database.fetch(query, [topic_id, partition_of(series)[0]])
        return found[0][0] if found else None

    def _last_flushed(self, anchors: list[Anchor]) -> int:
        """A topic that the sink no longer reads will bring no more rows."""
        sink_offset = cache(self._sink_offset)
        for anchor in reversed(anchors):
            if (offset := sink_offset(anchor.topic_id, anchor.series)) is None or offset > anchor.offset:
                return anchor.sequence_number
        return 0

    def _has_seen_all(self, covered: list[Coverage]) -> bool:
        """Whether the checkpoints, as they were before the rows were read, reach as far as the sink does now."""
        return (
            len(covered) == 1
            and (coverage := covered[0]).has_seen_all
            and (offset := self._sink_offset(coverage.topic_id, coverage.series)) is not None
            and offset <= coverage.next_offset
        )

    def _confirm(self, tombstone: Row, anchors: list[Anchor]) -> tuple[list[Anchor], Damage | None]:
        """Whoever can delete rows can write a tombstone too, so it counts only once a checkpoint has it."""
        assert self._anchors
        number, chat_id = tombstone.sequence_number, str(tombstone.chat_id)
        deadline = time.monotonic() + _TOMBSTONE_LAG_S
        while anchors[-1].sequence_number < number and time.monotonic() < deadline:
            time.sleep(0.2)
            self._anchors.refresh(chat_id)
            anchors = self._anchors.of(chat_id)
        if any(anchor[:2] == (number, tombstone.row_hash.hex()) for anchor in anchors):
            return anchors, None
        reason = f"no checkpoint has the tombstone in row {number}: it is forged, or the checkpointer is not running"
        return anchors, Damage(number, "unconfirmed", reason)

    def _has_manifest(self, row: Row) -> bool:
        # A manifest travels on another partition than the rows that name it, so it can be stored a moment later.
        deadline = min(time.time(), row.created_at_us / 1e6) + _MANIFEST_LAG_S
        while not stored_manifest(self._selection, str(row.manifest_hash)):
            if time.time() > deadline:
                return False
            time.sleep(0.1)
        return True


def _shortfall(walk: ChainWalk, owed: int, anchors: list[Anchor]) -> Damage | None:
    if owed and not walk.rows:
        return Damage(1, "removed", f"the chat has no rows, but a checkpoint has its row {owed}")
    if owed > walk.last_number:
        return Damage(
            walk.last_number + 1, "truncated", f"rows {walk.last_number + 1} to {owed} were signed, and are gone"
        )
    return None if walk.rows or anchors else Damage(1, "missing", "the chat has no rows")
