"""`make plant-bugs`: plant each bug in turn, and see that its proof fails.

With arguments, only the bugs whose names contain one of them are planted.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.planted.bugs import BUGS

ROOT = Path(__file__).parents[2]


def complaint_about(bug, copy):
    """Return the line in which the proof names the bug, or None after showing what it said."""
    for name in ("hybridrun", "tests", "examples"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", copy)
    for edit in bug.edits:
        path = copy / "hybridrun" / edit.path
        path.write_text(path.read_text().replace(edit.old, edit.new))
    done = subprocess.run(
        [sys.executable, *bug.proof],
        cwd=copy,
        env=os.environ | {"PLANTED_SOURCE": str(copy)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    found = re.search(rf"^.*(?:{bug.complaint}).*$", done.stdout, re.MULTILINE)
    if done.returncode and found:
        return found[0].strip()
    print(done.stdout[-3000:])
    return None


def main():
    missed = 0
    for name, bug in BUGS.items():
        if any(word in name for word in sys.argv[1:] or [""]):
            with tempfile.TemporaryDirectory() as copy:
                complaint = complaint_about(bug, Path(copy))
            missed += complaint is None
            print(f"{name}\n    {complaint[:200] if complaint else 'NOT CAUGHT'}", flush=True)
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
