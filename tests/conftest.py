import contextlib
import gc
import os
import tempfile
from pathlib import Path

import pytest

from hybridrun.scheduler.database import Database
from hybridrun.scheduler.history import History
from tests.support.environment import make_safe
from tests.support.guard import network_guard
from tests.support.site import Site
from tests.support.webhook import Webhook
from tests.support.world import World

collect_ignore = ["gpu"]  # `make test-gpu` runs those, without this file.

_GUARD_REPORT = tempfile.NamedTemporaryFile("r")  # noqa: SIM115


def pytest_addoption(parser):
    parser.addoption("--chaos-faults", type=int, default=20)
    parser.addoption("--chaos-seeds", default="1", help="Separated by spaces.")


def pytest_generate_tests(metafunc):
    if "chaos_seed" in metafunc.fixturenames:
        metafunc.parametrize("chaos_faults", [metafunc.config.option.chaos_faults])
        metafunc.parametrize("chaos_seed", metafunc.config.option.chaos_seeds.split())


def pytest_configure():
    gc.set_threshold(50_000)  # The tests make many objects, and few of them are in cycles.
    make_safe()
    # `make plant-bugs` names the copy of the source that the tests' commands are to run.
    paths = str(Path(network_guard.__file__).parent), os.environ.get("PLANTED_SOURCE")
    os.environ.update(
        PYTHONPATH=os.pathsep.join(filter(None, paths)),
        **{network_guard.REPORT_VARIABLE: _GUARD_REPORT.name},
    )
    network_guard.install()


@pytest.fixture(autouse=True)
def nothing_tried_to_leave_the_machine():
    yield
    assert _GUARD_REPORT.read() == ""


@pytest.fixture
def webhook():
    with Webhook() as webhook:
        yield webhook


@pytest.fixture
def world():
    return World()


@pytest.fixture
def stored_world(tmp_path):
    """A world that commits to a real database."""
    with contextlib.closing(Database(tmp_path / "state.db")) as database:
        world = World(database)
        world.history = History(tmp_path / "state.db")
        yield world


@pytest.fixture
def site(tmp_path):
    """An installation whose only machine is localhost, with two stand-in GPUs."""
    with Site(tmp_path) as site:
        yield site


@pytest.fixture
def sandbox(site):
    """An installation with a sandbox: one workstation with two GPUs, and a cloud."""
    site.cli("sandbox", "up", "--machines", 1, "--gpus", 2)
    site.edit_inventory(timeouts={"settle": "0.3s"})
    return site
