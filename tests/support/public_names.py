"""This module lists the names that a user's program can reach."""

import dis
import inspect
from importlib import import_module
from typing import get_args, get_origin

PACKAGES = (
    "integrations.langgraph",
    "integrations.openai_agents",
    "integrations.pydantic_ai",
    "producers",
    "projections",
    "readers",
    "replay",
    "runtime",
    "schemas",
    "sinks",
)
"""Users import from these subpackages of `turnlog`."""


def public_names():
    """Return the full name of everything that the packages export, and of each public member of their classes.

    A member of what a method returns or yields is named through the method, as in `EventLog.verify().ok`. A program
    that reads it does not depend on the name of the result's class.
    """
    names = set()
    for package_name in PACKAGES:
        package = import_module(f"turnlog.{package_name}")
        for export_name in package.__all__:
            export = getattr(package, export_name)
            full_name = f"{package.__name__}.{export_name}"
            names.add(full_name)
            for member in _members_of(export):
                names.add(f"{full_name}.{member}")
                for field in _members_of_result(getattr(export, member, None)):
                    names.add(f"{full_name}.{member}().{field}")
    return names


def _members_of(cls):
    """Return the public methods, properties and fields that turnlog's own code gives a class."""
    if not inspect.isclass(cls):
        return set()
    members = set()
    for base in cls.__mro__:
        if base.__module__.startswith("turnlog."):
            members.update(vars(base), inspect.get_annotations(base), _assigned_by(base.__init__))
    return {member for member in members if not member.startswith("_")}


def _members_of_result(method):
    """Return the members of the class that a method is declared to return, or to return a collection of."""
    if not inspect.isfunction(method):
        return set()
    result = inspect.signature(method).return_annotation
    members = set()
    for cls in (get_origin(result) or result, *get_args(result)):
        # A class method makes a result, and is not read from one.
        members.update(name for name in _members_of(cls) if not inspect.ismethod(getattr(cls, name, None)))
    return members


def _assigned_by(constructor):
    """Return the attributes that a constructor sets, which the class itself does not show."""
    if not inspect.isfunction(constructor):
        return []
    return [each.argval for each in dis.get_instructions(constructor) if each.opname == "STORE_ATTR"]
