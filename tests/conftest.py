import signal

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from polymagic.ir import verifier
from polymagic.machine.gpu import Rates
from polymagic.runtime import cache
from polymagic.runtime.device import cuda, rates
from tests.runtime import stand_in

# On import and not in a fixture, since some modules compile while they are collected.
verifier.enabled = True


def pytest_addoption(parser):
    parser.addoption("--refresh", action="store_true", help="write the files in tests/golden anew")


@pytest.fixture(autouse=True, scope="session")
def never_the_users_cache(tmp_path_factory):
    """For the fixtures that outlive a test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(cache.VARIABLE, str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True, scope="session")
def interruptible():
    """A script's background job starts with SIGINT ignored, and so would the processes that tests start."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture(autouse=True)
def cache_directory(tmp_path_factory, monkeypatch):
    """Each test has its own, since some change how the compiler works."""
    monkeypatch.setenv(cache.VARIABLE, str(folder := tmp_path_factory.mktemp("cache") / "polymagic"))
    return folder


@pytest.fixture
def typical_rates(monkeypatch):
    """For a device that only plays a GPU, and would be measured as slower than any CPU."""
    monkeypatch.setattr(rates, "measure", lambda device: Rates())
    monkeypatch.setattr(rates, "_known", {})


@pytest.fixture
def cupy(monkeypatch, typical_rates):
    monkeypatch.setattr(cuda, "_owner", None)
    cuda.is_available.cache_clear()
    yield stand_in.install(monkeypatch)
    cuda.is_available.cache_clear()


@pytest.fixture
def shell():
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    shell.display_formatter.active_types = shell.display_formatter.format_types
    shell.run_cell("%load_ext polymagic\nimport numpy as np").raise_error()
    yield shell
    shell.restore_sys_module_state()
    InteractiveShell.clear_instance()
