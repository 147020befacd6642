"""Every Python name that a released manual shows in its prose or its tables must still exist."""

from importlib import import_module

import pytest

from support.manual import RELEASED
from support.public_names import public_names


def test_the_first_release_is_kept():
    """Without it, the tests of released manuals would have no cases, and would be skipped."""
    assert "manual-0.1.0" in [manual.name for manual in RELEASED]


@pytest.mark.parametrize("manual", RELEASED, ids=lambda manual: manual.name)
def test_every_name_of_a_released_manual_still_exists(manual):
    shown = set((manual.folder / "names.txt").read_text(encoding="utf-8").split())
    assert shown
    assert sorted(shown - public_names()) == []


def test_the_payload_types_are_in_the_module_that_the_first_manual_links_to():
    run_events = import_module("turnlog.schemas.run_events")
    assert {"RunStarted", "StepCompleted", "Usage"} <= set(vars(run_events))
