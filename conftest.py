"""Adds `pytest --benchmark`, which runs bench/ instead of tests/."""

from pathlib import Path

ROOT = Path(__file__).parent


def pytest_addoption(parser):
    """Add the flags, which only a conftest.py at the root can do."""
    parser.addoption("--benchmark", action="store_true", help="race fastreg against its peers")
    parser.addoption("--sweep", action="store_true", help="with --benchmark: the sweep instead")


def pytest_ignore_collect(collection_path, config):
    """Collect the benchmarks or the tests, never both."""
    skipped = "tests" if config.getoption("--benchmark") else "bench"
    return collection_path == ROOT / skipped or None


def pytest_configure(config):
    """Turn to the benchmarks, and end them with the table of speed-ups."""
    if config.getoption("--benchmark"):
        config.pluginmanager.import_plugin("bench.report")
        if config.args_source != config.ArgsSource.ARGS:
            sweep = config.getoption("--sweep")
            files = sorted(ROOT.glob("bench/test_*.py"))
            config.args = [str(file) for file in files if (file.stem == "test_sweep") == sweep]
