"""The log table's SQL stays in one package."""

from support.manual import ROOT

LOG_TABLE_PACKAGE = ROOT / "runtime" / "postgres" / "log_table"


def test_only_the_log_table_package_names_the_log_table():
    installed_folders = [marker.parent for marker in ROOT.glob("*/py.typed")]
    modules = [path for folder in installed_folders for path in folder.rglob("*.py")]
    naming = [path for path in modules if "harness_event_log" in path.read_text(encoding="utf-8")]
    outside = [str(path.relative_to(ROOT)) for path in naming if not path.is_relative_to(LOG_TABLE_PACKAGE)]

    assert naming, "the search must at least find the package itself"
    assert outside == []
