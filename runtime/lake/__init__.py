"""The lake's table in Delta Lake. Importing this package raises SettingsError without the extra `lake`."""

from importlib.util import find_spec

from turnlog.runtime.settings import SettingsError

if not (find_spec("deltalake") and find_spec("pyarrow")):
    raise SettingsError("the lake needs the `lake` extra: pip install '.[lake]'")
