"""No finished effect is repeated and no output changes, whatever the agent and whenever its owners fail."""

import pytest

from support.generated_agents import compete


@pytest.mark.usefixtures("quick_suspensions")
@pytest.mark.parametrize("is_async", [False, True], ids=["threads", "tasks"])
@pytest.mark.parametrize("seed", range(8))
def test_two_owners_that_are_killed_and_frozen(log, seed, is_async):
    compete(log, log, seed, is_async=is_async, lease_s=0.3)
