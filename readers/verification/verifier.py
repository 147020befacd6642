"""Checking a chat in Postgres against its own hashes, and against the signed checkpoints."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import starmap

from turnlog.integrity.bundle import BundleError
from turnlog.integrity.chain_walk import ChainWalk, Damage, Verification
from turnlog.integrity.checkpoint import EVERY_S, CheckpointError
from turnlog.integrity.stretches import Stretch, holes_in
from turnlog.readers.queries.selection import Selection
from turnlog.readers.verification.anchors import Anchors, Coverage, is_recent
from turnlog.readers.verification.chat_check import Doubt, Finding, check_chat
from turnlog.readers.verification.export import Proof, proof_line
from turnlog.readers.verification.stored_chats import StoredChats, StoredRow, sink_offsets
from turnlog.runtime.postgres.log_table import ChatBeingRemovedError
from turnlog.runtime.postgres.tables import held_rows
from turnlog.schemas import Row
from turnlog.schemas.payloads.manifests import MANIFEST_TYPE
from turnlog.schemas.records.event import NO_CHAT, written_digest
from turnlog.schemas.times import now_us

# Verification waits this long for a manifest to be stored, and for a checkpoint that is due.
_MANIFEST_LAG_S = 5
_CHECKPOINT_LAG_S = 5

_MANIFEST_POLL_S = 0.1
_ANCHOR_POLL_S = 0.25


def stored_manifest(selection: Selection, manifest_hash: str) -> Row | None:
    """Return the row of a manifest, or None if it is not stored or its content does not match its hash."""
    row = selection.event(NO_CHAT, manifest_hash)
    if row is None or row.event_type != MANIFEST_TYPE:
        return None
    if f"sha256:{written_digest(row.to_event())}" != manifest_hash:
        return None
    return row


class Verifier:
    """Checks one tenant's stored chats. Without `anchors`, it checks them only against their own hashes.

    `resolve` returns a row with its offloaded values put back.
    """

    def __init__(self, selection: Selection, resolve: Callable[[Row], Row], anchors: Anchors | None) -> None:
        self._selection = selection
        self._resolve = resolve
        self._anchors = anchors

    def verify(self, chat_id: str) -> Verification:
        """Check the chat. The result names the first damage that was found, if any."""
        result, doubt = self._check_alone(chat_id, self._coverage(chat_id))
        if doubt:
            [result] = self._settled({chat_id: doubt})
        return result

    def verify_all(self) -> Iterator[Verification]:
        """Yield a result for each chat that Postgres or a checkpoint knows.

        They come in order of id, except that those which had to wait for a checkpoint come last. After those comes a
        result with no chat id for each damaged series of checkpoints, or for warnings that no chat could carry.
        A chat that the sink is slow to remove comes at the very end, and may raise ChatBeingRemovedError there.
        """
        coverage, warnings = self._coverage_with_warnings()
        stored = StoredChats(self._selection)
        doubts = {}
        being_removed = []
        has_chats = False
        for chat_id, rows, stretches in _side_by_side(stored, coverage):
            has_chats = True
            result, doubt = self._check(chat_id, rows, stretches, stored, coverage)
            if result.damage and result.damage.kind != "checkpoint":
                # The log has moved on since the pass began, so damage counts only if a fresh look finds it too.
                try:
                    result, doubt = self._check_alone(chat_id, self._coverage(chat_id))
                except ChatBeingRemovedError:
                    being_removed.append(chat_id)
                    continue
            if doubt:
                doubts[chat_id] = doubt
            else:
                yield replace(result, warnings=warnings) if warnings else result
        for result in self._settled(doubts) if doubts else ():
            yield replace(result, warnings=warnings)
        for problem in coverage.problems() if coverage else ():
            yield Verification(chat_id="", rows=0, head_hash="", damage=Damage(0, "checkpoint", problem))
        if warnings and not has_chats and any(stored.sink_before.values()):
            yield Verification(chat_id="", rows=0, head_hash="", damage=None, warnings=warnings)
        yield from map(self.verify, being_removed)

    def proof_of(self, chat_id: str, timeout_s: float) -> Proof:
        """Wait for checkpoints to cover the chat's rows that are stored by now, and return the proof.

        Raises BundleError if no checkpoints are set up, the chat does not verify, or the time runs out.
        """
        if not self._anchors:
            raise BundleError("a bundle needs the checkpoints; set TURNLOG_ARTIFACT_URL as the checkpointer has it")
        last = self._selection.last_sequence_number(chat_id)
        deadline = time.monotonic() + timeout_s
        check_at = time.monotonic() + EVERY_S
        proof = self._proof(self._anchors, chat_id, last)
        while proof is None and time.monotonic() < deadline:
            # No checkpoint will ever cover an inserted row, so look for damage whenever one has failed to.
            if time.monotonic() >= check_at:
                _refuse_damage(self.verify(chat_id))
                check_at = time.monotonic() + EVERY_S
            time.sleep(_ANCHOR_POLL_S)
            proof = self._proof(self._anchors, chat_id, last)
        _refuse_damage(self.verify(chat_id))
        if proof is None:
            raise BundleError(
                f"no checkpoint has covered row {last} within {timeout_s:g} s; is the checkpointer running?"
            )
        return proof

    def _proof(self, anchors: Anchors, chat_id: str, number: int) -> Proof | None:
        """Return the proof up to the first stored end of a stretch at or after row `number`, if there is one yet.

        If Kafka may have lost that row, no stretch will come, and the proof ends with the row itself.
        """
        first = self._selection.first_sequence_number(chat_id)
        coverage = anchors.coverage(chat_id)
        stretches = coverage.stretches_of(chat_id)
        if holes_in(stretches, first, number):
            coverage = anchors.coverage()
            stretches = coverage.stretches_of(chat_id)
        last = min((stretch.last for stretch in stretches if stretch.last >= number), default=number)
        if last > self._selection.last_sequence_number(chat_id):
            return None
        holes = holes_in(stretches, first, last)
        if any(hole.after is None and not coverage.losses_in(chat_id, hole) for hole in holes):
            return None
        sink = sink_offsets(self._selection)
        if any(coverage.has_yet_to_reach(chat_id, hole, sink) for hole in holes):
            return None
        try:
            return Proof(proof_line(coverage, chat_id, stretches, first, last), last)
        except CheckpointError:  # A roll-up has come between.
            return None

    def _coverage(self, chat_id: str | None = None) -> Coverage | None:
        return self._anchors.checked_coverage(chat_id) if self._anchors else None

    def _coverage_with_warnings(self) -> tuple[Coverage | None, tuple[str, ...]]:
        """Return all the series and the warnings about them, after a short wait for any checkpoint that is overdue."""
        if not self._anchors:
            return None, ()
        sink = sink_offsets(self._selection)
        deadline = time.monotonic() + _CHECKPOINT_LAG_S
        coverage = self._anchors.checked_coverage()
        while coverage.overdue(sink) and time.monotonic() < deadline:
            time.sleep(_ANCHOR_POLL_S)
            coverage = self._anchors.coverage()
        return coverage, coverage.loss_warnings() + coverage.lag_warnings(sink)

    def _await_coverage(self, doubts: Mapping[str, Doubt]) -> Coverage:
        """Return all the series, once they have passed the chats' doubtful rows or their next checkpoint is overdue."""
        assert self._anchors
        coverage = self._anchors.coverage()
        next_in_s = min(max(EVERY_S - (now_us() - coverage.signed_us()) / 1e6, 0), EVERY_S)
        deadline = time.monotonic() + next_in_s + _CHECKPOINT_LAG_S
        while coverage.has_checkpoints and time.monotonic() < deadline:
            holes = ((chat_id, hole, doubt.sink) for chat_id, doubt in doubts.items() for hole in doubt.holes)
            if not any(starmap(coverage.has_yet_to_reach, holes)):
                break
            time.sleep(_ANCHOR_POLL_S)
            coverage = self._anchors.coverage()
        return coverage

    def _settled(self, doubts: Mapping[str, Doubt]) -> Iterator[Verification]:
        """Check the doubtful chats again, after one wait for them all."""
        coverage = self._await_coverage(doubts)
        for chat_id, doubt in doubts.items():
            result, later_doubt = self._check_alone(chat_id, coverage, doubt)
            if result.damage and later_doubt and later_doubt.holes != doubt.holes:  # The chat was removed meanwhile.
                result, _ = self._check_alone(chat_id, self._await_coverage({chat_id: later_doubt}), later_doubt)
            yield result

    def _check_alone(self, chat_id: str, coverage: Coverage | None, doubt: Doubt | None = None) -> Finding:
        """Read and check one chat, and start again if a removal cut into the walk."""
        stretches = coverage.stretches_of(chat_id) if coverage else []
        while True:
            first_before = self._selection.first_sequence_number(chat_id)
            stored = StoredChats(self._selection)
            finding = self._check(chat_id, stored.rows_of(chat_id), stretches, stored, coverage, doubt)
            if finding.result.ok or not 0 < first_before < self._selection.first_sequence_number(chat_id):
                break
        warnings = coverage.loss_warnings(chat_id) if coverage else ()
        # A row that has just come to an idle partition puts the sink ahead of an old checkpoint for a moment.
        if coverage and not is_recent(stored.head_created_us):
            warnings += coverage.lag_warnings(stored.sink_before, chat_id)
        damage = finding.result.damage and self._cause_of(finding.result.damage, chat_id)
        return Finding(replace(finding.result, damage=damage, warnings=warnings), finding.doubt)

    def _cause_of(self, damage: Damage, chat_id: str) -> Damage:
        """Return the damage as it is, unless it lies where the chat's held rows belong."""
        first_held = held_rows.first_number(self._selection.database, (self._selection.tenant_id, chat_id))
        if first_held is None or damage.sequence_number < first_held:
            return damage
        reason = f"an inserted row is in the way of row {first_held}; {held_rows.SET_ASIDE}"
        return Damage(first_held, "inserted", reason)

    def _check(
        self,
        chat_id: str,
        rows: Iterable[StoredRow],
        stretches: list[Stretch],
        stored: StoredChats,
        coverage: Coverage | None,
        earlier_doubt: Doubt | None = None,
    ) -> Finding:
        """Check a chat's rows, which must be read after its stretches."""
        walk = ChainWalk(chat_id, self._resolve, self._has_manifest)
        return check_chat(walk, rows, stretches, stored, coverage, earlier_doubt)

    def _has_manifest(self, row: Row) -> bool:
        # A manifest travels on another partition than the rows that name it, so it can be stored a moment later.
        created_at_s = row.created_at_us / 1e6
        deadline = min(time.time(), created_at_s) + _MANIFEST_LAG_S
        while not stored_manifest(self._selection, str(row.manifest_hash)):
            if time.time() > deadline:
                return False
            time.sleep(_MANIFEST_POLL_S)
        return True


def _refuse_damage(result: Verification) -> None:
    if result.damage:
        raise BundleError(f"the chat does not verify: {result.damage.message}")


def _side_by_side(
    stored: StoredChats, coverage: Coverage | None
) -> Iterator[tuple[str, Iterable[StoredRow], list[Stretch]]]:
    """Yield the id, the rows and the stretches of each chat that has either."""
    with_rows = stored.chats()
    with_stretches = coverage.chats() if coverage else iter(())
    rows_id, rows = next(with_rows, (None, ()))
    stretches_id, stretches = next(with_stretches, (None, []))
    while rows_id is not None or stretches_id is not None:
        chat_id = min(each for each in (rows_id, stretches_id) if each is not None)
        yield chat_id, rows if rows_id == chat_id else (), stretches if stretches_id == chat_id else []
        stored.unnumbered.pop(chat_id, None)
        if rows_id == chat_id:
            rows_id, rows = next(with_rows, (None, ()))
        if stretches_id == chat_id:
            stretches_id, stretches = next(with_stretches, (None, []))
    for chat_id in sorted(stored.unnumbered):
        yield chat_id, (), []
