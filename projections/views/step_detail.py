"""All that a run's log says of one step."""

from collections.abc import Callable, Iterable

from turnlog.projections.builtin.lifecycles import tool_calls
from turnlog.projections.builtin.runs import run_state
from turnlog.projections.definition import Fold
from turnlog.projections.fields import State, identifier
from turnlog.schemas import Row
from turnlog.schemas.meanings.run_events import MODEL_CALLED, MODEL_FAILED, MODEL_RESPONDED
from turnlog.schemas.payloads.offloading import REFERENCE_PREFIX, Offloaded

_MODEL_CALL_PARTS = ("model", "request", "response", "error")


def step_detail(path: str, rows: Iterable[Row], resolve: Callable[[Row], Row]) -> State | None:
    """Return the state of the step at `path`, with its input, artifacts, model calls and tool calls.

    `rows` are a run's stored rows, and `resolve` is called only for the step's own. It returns None if no row names
    the step.
    """
    run = Fold(run_state)
    tools = Fold(tool_calls)
    model_calls: list[State] = []
    latest_calls: dict[str, State] = {}
    step_input = None
    offloaded: list[str] = []
    for stored in rows:
        # A large payload keeps its step's path inline.
        if stored.payload.get("stepPath") != path:
            continue
        if stored.offloaded:
            offloaded += [REFERENCE_PREFIX + digest for _, digest in Offloaded.parse(stored.offloaded).artifacts]
        row = resolve(stored)
        run.apply(row)
        tools.apply(row)
        if row.event_type in ("StepScheduled", "StepAttemptStarted"):
            step_input = row.payload.get("input", step_input)
        elif row.event_type in (MODEL_CALLED, MODEL_RESPONDED, MODEL_FAILED):
            parts: State = {name: row.payload[name] for name in _MODEL_CALL_PARTS if name in row.payload}
            call_id = identifier(row.payload.get("callId")) or row.id
            # A call that is made again keeps its id.
            if row.event_type == MODEL_CALLED or call_id not in latest_calls:
                latest_calls[call_id] = {}
                model_calls.append(latest_calls[call_id])
            latest_calls[call_id].update(parts)
    entity = run.entities.get(f"step:{path}")
    if entity is None:
        return None
    step = {name: value for name, value in entity.state.items() if name != "kind"}
    artifacts = list(dict.fromkeys([*step["artifacts"], *offloaded]))
    return step | {
        "input": step_input,
        "artifacts": artifacts,
        "modelCalls": model_calls,
        "toolCalls": tools.result(),
    }
