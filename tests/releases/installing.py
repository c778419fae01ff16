"""Installing a release from our history, or the working tree, with pip and no network."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from tests.support.needs import need

ROOT = Path(__file__).parents[2]


def wheel_of_commit(commit, folder):
    found = subprocess.run(["git", "-C", ROOT, "archive", commit], capture_output=True, check=False)
    need(not found.returncode, "the project's git history")
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=found.stdout, check=True)
    return wheel_of(folder, folder / "dist")


def wheel_of(source, folder):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=source, check=True, capture_output=True)
    (wheel,) = folder.glob("*.whl")
    return wheel


class Environment:
    """A virtual environment that has its own hybridrun, and borrows the libraries from ours."""

    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self._python = folder / "bin/python"
        self.command = [str(folder / "bin/hybridrun")]
        (packages,) = folder.glob("lib/*/site-packages")
        (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))

    def install(self, wheel):
        pip = [self._python, "-m", "pip", "--isolated", "--disable-pip-version-check"]
        options = ["--quiet", "--no-index", "--no-deps", "--no-compile"]
        subprocess.run([*pip, "install", *options, wheel], check=True)
        return self
