"""The code that we put beside a job's folder, for the job's own processes to run."""

import functools
import os
import shlex
import sys
from pathlib import Path

from hybridrun.agent.in_job import pause
from hybridrun.agent.in_job.startup import ENTRY
from hybridrun.model.launchers import PROGRAMS
from hybridrun.model.spec import JobSpec
from hybridrun.sync.files import descriptor, write_at

_PACKAGE = Path(__file__).parents[2]
_REQUIREMENTS = "hybridrun-requirements.py"
_LAUNCHER = [
    *(f"agent/in_job/{name}.py" for name in ("children", "launch", "ranks", "rendezvous")),
    *("agent/in_job/startup.py", "model/launchers.py", "model/launcher_flags.py"),
]
_ENTRY = """import pathlib, sys
library = pathlib.Path(__file__).resolve().parent
sys.path.insert(0, str(library / "launcher"))
from hybridrun.agent.in_job.launch import main
main(library)
"""
_PROGRAM = f"""#!/bin/sh
if python=$(command -v python || command -v python3) &&
    "$python" -ISc 'import sys; sys.exit(sys.version_info < (3, 8))' 2>/dev/null
then
    exec "$python" -I -S "${{0%/*}}/../{ENTRY}" "${{0##*/}}" "$@"
fi
# Without a Python that can run our launcher, the real one has to do.
PATH=${{PATH%%"${{0%/*}}":*}}${{PATH#*"${{0%/*}}":}}
exec "${{0##*/}}" "$@"
"""
_PAUSE = "hybridrun-pause.py"
_PAUSE_SCRIPT = f"""python=$(command -v "$interpreter" || command -v python3 || command -v python)
"$python" -I -S "${{0%/*}}/{_PAUSE}" pause "$@" && exit
read -r request _ <pause
if [ "$request" != "$1" ]; then
    printf '%-{pause.STATE_SIZE}s' "$1 {pause.REFUSED} the job has no Python 3.8" 1<>pause
fi
"""


def install(folder: Path, spec: JobSpec) -> None:
    """Fill the folder, which `activate.sh` puts on the job's PYTHONPATH, with its `bin` on PATH."""
    interpreter = "python3" if spec.has_image else sys.executable
    pause_script = f"interpreter={shlex.quote(interpreter)}\n{_PAUSE_SCRIPT}"
    files = _files() | {"pause.sh": os.fsencode(pause_script)}
    for subfolder in sorted({os.path.dirname(name) for name in files}):
        os.makedirs(f"{folder}/{subfolder}", exist_ok=True)
    for name, content in files.items():
        mode = 0o755 if name.startswith("bin/") else 0o644
        with descriptor(f"{folder}/{name}", os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode) as file:
            write_at(file, content, 0)


def requirements_command(spec: JobSpec) -> str:
    """Return the lines that build and activate the environment, before the job's own setup."""
    return f"""control=${{0%/*}}
python=$(command -v python || command -v python3) || {{
    echo "'requirements' needs Python, and there is none on the PATH" >&2; exit 127
}}
"$python" "${{control%/*}}/lib/{_REQUIREMENTS}" "$control/venv" {_arguments(spec)}
. "$control/activate.sh\""""


def _arguments(spec: JobSpec) -> str:
    return shlex.join([spec.requirements or "", "image" if spec.has_image else "plain"])


@functools.cache
def _files() -> dict[str, bytes]:
    """Return the files that are the same for every job, by their path in the folder."""
    # With no __init__, this package hides no real hybridrun.
    sources = {f"hybridrun/train/{file.name}": file for file in (_PACKAGE / "train").glob("*.py")}
    sources |= {f"launcher/hybridrun/{name}": _PACKAGE / name for name in _LAUNCHER}
    sources["sitecustomize.py"] = _PACKAGE / "agent/in_job/startup.py"
    sources[_PAUSE] = _PACKAGE / "agent/in_job/pause.py"
    sources[_REQUIREMENTS] = _PACKAGE / "agent/in_job/requirements.py"
    files = {name: source.read_bytes() for name, source in sources.items()}
    files[ENTRY] = _ENTRY.encode()
    return files | {f"bin/{program}": _PROGRAM.encode() for program in PROGRAMS}
