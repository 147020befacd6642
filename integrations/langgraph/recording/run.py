"""One invocation of a graph, and the status that it gives the chat."""

from collections.abc import Sequence
from typing import Any

from langgraph.checkpoint.base import Checkpoint
from langgraph.checkpoint.serde.types import INTERRUPT, TASKS
from langgraph.types import Interrupt

from turnlog.integrations.chat import Chat
from turnlog.integrations.langgraph.recording.approvals import BREAKPOINT, Approvals
from turnlog.integrations.langgraph.recording.failures import describe_end
from turnlog.integrations.langgraph.recording.gate import Gate
from turnlog.integrations.langgraph.recording.model_calls import end_cut_off_calls
from turnlog.integrations.langgraph.recording.transcript import Transcript
from turnlog.integrations.langgraph.storage.interrupts import interrupts_in
from turnlog.schemas import Row
from turnlog.schemas.meanings.ownership import RUN_STARTED, RUN_SUSPENDED

_RUN_COMPLETED = "RunCompleted"
_RUN_FAILED = "RunFailed"
_STATUS_TYPES = (RUN_STARTED, RUN_SUSPENDED, _RUN_COMPLETED, _RUN_FAILED)
# A StateGraph starts a node through a channel of this name, or through one that joins several edges.
_EDGE = "branch:to:"
_JOIN = "join:"


def newest_status_row(chat: Chat) -> Row | None:
    """Return the row with which the thread's latest run began or ended, or None if it has had none."""
    return next(chat.log.iterate_back(chat.id, types=_STATUS_TYPES), None)


class GraphRun:
    """One invocation of a graph, with its subgraphs. Making it writes the run's start.

    `is_alone` says that this process has no other run on the thread, so a run that has not ended was cut off.
    """

    def __init__(self, chat: Chat, transcript: Transcript, graph_input: Any, *, is_alone: bool) -> None:
        self.chat = chat
        self.transcript = transcript
        self.gate = Gate(chat.timeout_s)
        self.has_ended = False
        self._interrupts: dict[str, Interrupt[Any]] = {}
        self._breakpoints: list[Interrupt[Any]] = []

        status_row = newest_status_row(chat)
        if status_row and status_row.event_type == RUN_STARTED and is_alone:
            end_cut_off_calls(chat, status_row.sequence_number)
        self._approvals = Approvals(chat, status_row)
        self._approvals.take_input(graph_input)
        self._write_status(RUN_STARTED, {})

    def note_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Take note of the outermost graph's latest checkpoint."""
        self._breakpoints = breakpoint_at(checkpoint)

    def note_writes(self, writes: Sequence[tuple[str, Any]]) -> None:
        """Take note of the writes of one of the outermost graph's tasks, which include its subgraphs' interrupts."""
        for channel, value in writes:
            if channel == INTERRUPT:
                self._interrupts.update({each.id: each for each in interrupts_in(value)})

    def end(self, error: BaseException | None) -> None:
        """Write how the run ended. Unless it has completed, this returns once that can be read."""
        self.has_ended = True
        self._approvals.drop_resumed()
        if isinstance(error, GeneratorExit) and (self._interrupts or not self._breakpoints):
            error = None  # the caller has left the stream, and missed nothing
        if error:
            self.chat.wait_for(self._write_status(_RUN_FAILED, {"error": describe_end(error, self.chat.id)}))
            return

        self._interrupts = self._interrupts or {each.id: each for each in self._breakpoints}
        self._approvals.keep_only(self._interrupts)
        for interrupt in self._interrupts.values():
            self._approvals.ask(interrupt)
        if self._interrupts:
            self.chat.wait_for(self._write_status(RUN_SUSPENDED, {}))
        else:
            self._write_status(_RUN_COMPLETED, {})

    def _write_status(self, event_type: str, payload: dict[str, Any]) -> str:
        if self._approvals.ids:
            payload["waitingFor"] = self._approvals.ids
        return self.chat.write(event_type, payload)


def breakpoint_at(checkpoint: Checkpoint) -> list[Interrupt[Any]]:
    """Return the one interrupt that stands for a stop at this checkpoint, or none if the graph has ended there."""
    nodes = _next_nodes_in(checkpoint["channel_values"])
    return [Interrupt({"next": nodes}, BREAKPOINT + checkpoint["id"])] if nodes else []


def _next_nodes_in(channels: dict[str, Any]) -> list[str]:
    """Return the nodes that a StateGraph would run next. LangGraph does not tell a saver of its breakpoints."""
    nodes = [send.node for send in channels.get(TASKS) or ()]
    for name, value in channels.items():
        if name.startswith(_EDGE):
            nodes.append(name.removeprefix(_EDGE))
        elif name.startswith(_JOIN):
            sources, _, node = name.removeprefix(_JOIN).rpartition(":")
            if value == set(sources.split("+")):
                nodes.append(node)
    return nodes
