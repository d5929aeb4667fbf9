import compileall
import gc
import importlib.util
import os
import shutil
import sys
from pathlib import Path

import hypothesis
import pytest
from processes import amortix_server, http_client

import amortix
from amortix_service.engine.catalog import ModelRegistry

# With so many libraries loaded, the collector's usual pace costs a quarter of the time that collecting tests takes.
gc.set_threshold(50_000)

# Here and in every child process. On a busy machine, torch's threads wait for each other most of the time.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# pytest puts tests/service on the path, where torch would take the folder `triton` for the compiler of that name.
if not importlib.util.find_spec("triton"):
    sys.modules["triton"] = None

hypothesis.settings.register_profile("amortix", derandomize=True, deadline=None, max_examples=25, database=None)
hypothesis.settings.load_profile("amortix")


def pytest_configure(config):
    """Where Python is told to keep no bytecode, each server, worker and command would compile the source again."""
    if sys.dont_write_bytecode and not hasattr(config, "workerinput"):
        for folder in ("clients", "model", "service"):
            compileall.compile_dir(config.rootpath / folder, quiet=2)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="module")
def briefly_measured():
    """For a module that trains models but does not judge their cards, whose measuring would take most of its time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("amortix_model.publishing.train.MEASURED", (200, 200))
        yield


@pytest.fixture(scope="session")
def needs():
    """`needs("redis-server")` gives a program's path. Its absence fails a test in CI, and skips it elsewhere."""

    def find(program):
        if path := shutil.which(program):
            return path
        return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")

    return find


@pytest.fixture(scope="session")
def shared():
    """Reference material from other authors, which is kept beside the checkout and not in it."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the folder ../shared, with nanoACE's weights and the real data sets, is absent")
    return folder


@pytest.fixture(scope="session")
def server():
    with amortix_server() as process:
        yield process


@pytest.fixture(scope="session")
def http(server):
    with http_client(server.url) as client:
        yield client


@pytest.fixture(scope="session")
def client(server):
    with amortix.connect(server.url) as connected:
        yield connected


@pytest.fixture(scope="module")
def browser(needs):
    """No longer than a module, because Playwright holds the thread's event loop while it runs."""
    import browsers

    with browsers.launched(needs(browsers.program())) as opened:
        yield opened


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    return ModelRegistry(tmp_path_factory.mktemp("no-models"))
