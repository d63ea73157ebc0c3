"""Adds `pytest --benchmark`, which runs bench/ instead of tests/."""

from pathlib import Path

ROOT = Path(__file__).parent


def pytest_addoption(parser):
    """Add the flags, which only a conftest.py at the root can do."""
    parser.addoption("--benchmark", action="store_true", help="race fastreg against its peers")
    parser.addoption("--long", action="store_true", help="with --benchmark: the slow races too")
    parser.addoption("--sweep", action="store_true", help="with --benchmark: the sweep instead")
    parser.addoption("--results", help="with --benchmark: a JSON file for the times")


def pytest_ignore_collect(collection_path, config):
    """Collect the benchmarks or the tests, never both."""
    skipped = "tests" if config.getoption("--benchmark") else "bench"
    return collection_path == ROOT / skipped or None


def pytest_configure(config):
    """Turn to the benchmarks, and end them with the table of speed-ups."""
    if config.getoption("--benchmark"):
        config.pluginmanager.import_plugin("bench.report")
        if config.args_source != config.ArgsSource.ARGS:
            config.args = [str(ROOT / ("bench/sweep" if config.getoption("--sweep") else "bench"))]


def pytest_collection_modifyitems(config, items):
    """Leave out the races that take a peer many seconds, and the sweep, unless asked."""
    if config.getoption("--benchmark") and not config.getoption("--sweep"):
        items[:] = [
            item
            for item in items
            if "sweep" not in item.path.parts[-2:-1]
            and (config.getoption("--long") or not item.get_closest_marker("long"))
        ]
