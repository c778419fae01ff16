import ast
import subprocess
import sys
from pathlib import Path

import hybridrun

PACKAGE = Path(hybridrun.__file__).parent
BEFORE_ANY_THREAD = {
    "__init__.py",
    "agent/bootstrap.py",
    "agent/daemon.py",
    "agent/keeper.py",
    "config/home.py",
    "sandbox/daemon.py",
    "sync/pool.py",
    "train.py",
}

# boto3 is held just inside importlib.resources while paramiko comes in by a submodule.
MEETING = """
import sys, threading, time
from concurrent.futures import ThreadPoolExecutor
from importlib.machinery import PathFinder
from pathlib import Path

from hybridrun.model.inventory import Workstation
from hybridrun.scheduler import cloud_source, links

for name in [name for name in sys.modules if name.startswith("importlib.resources")]:
    del sys.modules[name]
inside = threading.Event()

class Slow:
    def find_spec(self, name, path, target=None):
        if name == "importlib.resources":
            spec = PathFinder.find_spec(name, path)
            self.loader, spec.loader = spec.loader, self
            return spec

    def create_module(self, spec):
        inside.set()
        time.sleep(1)
        spec.loader = self.loader

    def exec_module(self, module):
        self.loader.exec_module(module)

def log_in():
    assert inside.wait(20)
    try:
        links._workstation_shell(Workstation("ws1"), sys.argv[1])
    except OSError:
        print("paramiko is loaded")

sys.meta_path.insert(0, Slow())
with ThreadPoolExecutor() as pool:
    source = cloud_source.CloudSource("installation", Path())
    for each in pool.submit(source.source, "s3://bucket/data"), pool.submit(log_in):
        each.result()
"""


def unguarded_imports(node, in_function=False):
    if isinstance(node, ast.With) and ast.unparse(node.items[0]) == "lazy.one_at_a_time":
        return
    if in_function and isinstance(node, ast.Import | ast.ImportFrom):
        yield node.lineno
    for child in ast.iter_child_nodes(node):
        yield from unguarded_imports(child, in_function or isinstance(node, ast.FunctionDef))


def test_imports_that_are_put_off_take_turns():
    sources = {path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob("*.py")}
    found = {
        name
        for name, path in sources.items()
        if any(unguarded_imports(ast.parse(path.read_text())))
    }
    commands = {name for name in found if name.startswith("cli/") and name != "cli/progress.py"}
    assert found - commands == BEFORE_ANY_THREAD


def test_the_first_host_and_the_first_cloud_call_can_come_at_once(tmp_path):
    config = tmp_path / "ssh_config"
    config.write_text("Host ws1\n  HostName 127.0.0.1\n  Port 9\n")
    done = subprocess.run(
        [sys.executable, "-c", MEETING, config], capture_output=True, text=True, check=False
    )
    assert (done.stdout, done.stderr) == ("paramiko is loaded\n", "")
