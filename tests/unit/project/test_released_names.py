"""Every Python name that a released manual shows in its prose or its tables must still exist."""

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
