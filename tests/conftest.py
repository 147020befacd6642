import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# The tests never touch a cluster or a stack of the person who runs them.
for name in [name for name in os.environ if name.startswith("TURNLOG_") and name != "TURNLOG_CACHE"]:
    del os.environ[name]


@pytest.fixture(autouse=True)
def no_default_home(tmp_path, monkeypatch):
    monkeypatch.setenv("TURNLOG_HOME", str(tmp_path / "default home"))


@pytest.fixture
def corpus():
    folder = Path(__file__).parents[2] / "shared/corpus"
    if not folder.is_dir():
        pytest.skip("the third-party agent logs are not beside this checkout")
    return folder
