"""Finding users' projections."""

from collections.abc import Iterable
from importlib import import_module

from turnlog.projections.builtin.catalog import BUILT_IN
from turnlog.projections.definition import Projection, ProjectionError


def load_projections(modules: Iterable[str]) -> dict[str, Projection]:
    """Return by name the built-in projections, and every `Projection` at the top level of the named modules.

    It raises `ProjectionError` if a module cannot be imported or has none, or if two projections share a name.
    """
    found = {projection.name: projection for projection in BUILT_IN}
    for module in modules:
        for projection in _projections_in(module):
            first_of_that_name = found.setdefault(projection.name, projection)
            if first_of_that_name is not projection:
                raise ProjectionError(f"{module} has a second projection named {projection.name!r}")
    return found


def _projections_in(module: str) -> list[Projection]:
    try:
        own = [value for value in vars(import_module(module)).values() if isinstance(value, Projection)]
    except Exception as error:
        raise ProjectionError(f"cannot import the projections in {module}: {error}; is it on PYTHONPATH?") from error
    if not own:
        raise ProjectionError(f"the module {module} defines no Projection")
    return own


def find_projection(name: str, modules: Iterable[str]) -> Projection:
    """Return the named projection, built in or from the modules. It raises `ProjectionError` if there is none."""
    known = load_projections(modules)
    if name not in known:
        raise ProjectionError(f"there is no projection {name!r}; there are {', '.join(known)}")
    return known[name]
