import os
import tempfile
from pathlib import Path

import pytest

from tests.support.guard import network_guard
from tests.support.site import Site
from tests.support.webhook import Webhook
from tests.support.world import World

_GUARD_REPORT = tempfile.NamedTemporaryFile("r")  # noqa: SIM115


def pytest_configure():
    for name in list(os.environ):
        if name.startswith(("AWS_", "HYBRIDRUN_", "SSH_")) or name.lower().endswith("_proxy"):
            del os.environ[name]
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true",
        AWS_ACCESS_KEY_ID="test",
        AWS_SECRET_ACCESS_KEY="test",
        AWS_ENDPOINT_URL="http://127.0.0.1:9",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        HYBRIDRUN_HOME=os.devnull,  # No test may fall back on the user's own.
        DOCKER_HOST=f"unix://{os.devnull}",
        PYTHONPATH=str(Path(network_guard.__file__).parent),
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
