"""This module names classes for a record, and finds them again without trusting the record."""

import contextlib
import dataclasses
import enum
import importlib
import sys
from typing import Any

from turnlog.replay.errors import RunLogError
from turnlog.replay.responses.sdks import sdk_of_module


def is_model(cls: type) -> bool:
    """Tell whether a class is a model of pydantic 2, without importing pydantic."""
    pydantic = sys.modules.get("pydantic")
    return pydantic is not None and issubclass(cls, pydantic.BaseModel) and hasattr(cls, "model_construct")


def is_named_tuple(cls: type) -> bool:
    """Tell whether a class is a named tuple."""
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def is_url(cls: type) -> bool:
    """Tell whether a class is one of pydantic's URLs, without importing pydantic."""
    networks = sys.modules.get("pydantic.networks")
    return networks is not None and cls.__module__ == networks.__name__ and issubclass(cls, networks.AnyUrl)


def is_restorable(cls: type) -> bool:
    """Tell whether a class is a pydantic model or URL, a dataclass, a named tuple or an enum."""
    if is_model(cls) or is_url(cls):
        return True
    return dataclasses.is_dataclass(cls) or is_named_tuple(cls) or issubclass(cls, enum.Enum)


def name_of(cls: type) -> str:
    """Return the name by which `find_class` finds a class, as `module:Class`.

    A class that its module does not hold, such as one made in a function, may share its name with others. The names of
    its fields are added to tell them apart.
    """
    if sdk_of_module(cls.__module__) is not None and is_model(cls):
        # A generic model with its parameters exists only once the SDK has used it.
        cls = getattr(cls, "__pydantic_generic_metadata__")["origin"] or cls  # noqa: B009
    name = f"{cls.__module__}:{cls.__qualname__}"
    if _held_by(cls.__module__, cls.__qualname__) is cls:
        return name
    return f"{name}({','.join(_field_names(cls))})"


def find_class(name: str) -> Any:
    """Return the class that `name_of` gave a name for, or raise `RunLogError`.

    It imports only modules inside the known SDKs, and takes only their models and enums. Any other class must be one
    that `is_restorable` accepts, and that the process has already defined.
    """
    module, _, qualified_name = name.partition(":")
    if sdk_of_module(module) is None:
        found = _defined_class(module, qualified_name)
        remedy = "define or import that pydantic model, dataclass or enum before the call"
    else:
        found = _class_in_sdk(module, qualified_name)
        remedy = "it is not a model of the installed SDK; install the version that recorded it"
    if found is None:
        raise RunLogError(f"a recorded response needs the class {name}: {remedy}")
    return found


def _class_in_sdk(module: str, qualified_name: str) -> type | None:
    # Importing a package's `__main__` would run it.
    if "__" in module:
        return None
    with contextlib.suppress(ImportError):
        importlib.import_module(module)
    found = _held_by(module, qualified_name)
    if found is None or sdk_of_module(found.__module__) is None:
        return None
    return found if is_model(found) or issubclass(found, enum.Enum) else None


def _defined_class(module: str, qualified_name: str) -> type | None:
    found = _held_by(module, qualified_name)
    if found is not None:
        return found if is_restorable(found) else None

    bare_name, _, _ = qualified_name.partition("(")
    namesakes = [cls for cls in _all_classes() if cls.__qualname__ == bare_name and is_restorable(cls)]
    exact = [cls for cls in namesakes if name_of(cls) == f"{module}:{qualified_name}"]
    if exact:
        # A function that defines a class makes a new one on each call, and its caller holds the newest.
        return exact.pop()
    # One process may run a file as a script, and another import it.
    renamed = [
        cls for cls in namesakes if "__main__" in (module, cls.__module__) and name_of(cls).endswith(qualified_name)
    ]
    return renamed.pop() if len(renamed) == 1 else None


def _held_by(module: str, qualified_name: str) -> type | None:
    # This reads `__dict__`, since `getattr` may run a module's code for lazy imports.
    holder: object = sys.modules.get(module)
    for part in qualified_name.split("."):
        holder = getattr(holder, "__dict__", {}).get(part)
    return holder if isinstance(holder, type) else None


def _all_classes() -> list[type]:
    """Return every class of the process. The subclasses of one class are in the order of their definition."""
    classes: list[type] = [object]
    seen = {id(object)}
    for cls in classes:
        subclasses: list[type] = type.__subclasses__(cls)
        for subclass in subclasses:
            if id(subclass) not in seen:
                seen.add(id(subclass))
                classes.append(subclass)
    return classes


def _field_names(cls: Any) -> list[str]:
    if is_model(cls):
        return list(cls.model_fields)
    if issubclass(cls, enum.Enum):
        return list(cls.__members__)
    return list(getattr(cls, "__dataclass_fields__", ()))
