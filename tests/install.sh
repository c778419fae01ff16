#!/bin/sh
# Installs the last commit outside the checkout, and uses it: a job, top, and a sandbox burst.
# Arguments: PYTHON wheel|git. Root does all this as nobody, who must be able to run PYTHON.
set -eu
python=$(command -v "$1") from=$2

if [ -z "${INSTALL_FOLDER:-}" ]; then
    INSTALL_FOLDER=$(mktemp -d)
    trap 'chmod -R u+w "$INSTALL_FOLDER"; rm -rf "$INSTALL_FOLDER"' EXIT
    git clone --quiet --no-hardlinks "$(dirname "$0")/.." "$INSTALL_FOLDER/source"
    cp "$0" "$INSTALL_FOLDER/install.sh"
    as=
    if [ "$(id -u)" = 0 ]; then
        chown -R nobody "$INSTALL_FOLDER"
        as="setpriv --reuid=nobody --regid=$(id -g nobody) --clear-groups"
    fi
    export INSTALL_FOLDER
    $as sh "$INSTALL_FOLDER/install.sh" "$python" "$from"
    exit
fi

cd "$INSTALL_FOLDER"
unset PYTHONPATH PYTHONDONTWRITEBYTECODE HYBRIDRUN_HOST AWS_PROFILE AWS_SESSION_TOKEN
unset XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME
export HOME="$PWD" HYBRIDRUN_HOME="$PWD/home" PATH="$PWD/venv/bin:/usr/bin:/bin"
export AWS_EC2_METADATA_DISABLED=true AWS_ENDPOINT_URL=http://127.0.0.1:9
export AWS_ACCESS_KEY_ID=test AWS_SECRET_ACCESS_KEY=test DOCKER_HOST=unix:///dev/null

"$python" -m venv venv
if [ "$from" = wheel ]; then
    pip wheel --quiet --no-deps --wheel-dir dist ./source
    url=file://$(ls "$PWD"/dist/*.whl)
    rm -rf source
else
    url=git+file://localhost$PWD/source
fi
pip install --quiet "hybridrun @ $url"
if pip list | grep -iE '^(torch|moto) '; then
    echo "the base install must have neither torch nor moto" >&2
    exit 1
fi

mkdir project
cd project
trap 'hybridrun sandbox down; hybridrun scheduler stop' EXIT
echo 'import hybridrun.train; print(6 * 7, file=open("answer", "w"))' > train.py
hybridrun run --name installed -- python train.py
hybridrun get 1 ../first
grep -x 42 ../first/answer

timeout 60 python - <<'END'
import os, pty

pid, terminal = pty.fork()
if pid == 0:
    os.environ.update(TERM="xterm", COLUMNS="80", LINES="24")
    os.execvp("hybridrun", ["hybridrun", "top"])
screen = b""
while b"localhost" not in screen:
    screen += os.read(terminal, 1 << 16)
os.write(terminal, b"q")
try:
    while os.read(terminal, 1 << 16):
        pass
except OSError:  # It has closed the terminal.
    pass
assert os.waitpid(pid, 0)[1] == 0
END
hybridrun scheduler stop

pip install --quiet "hybridrun[sandbox] @ $url"
export HYBRIDRUN_HOME="$INSTALL_FOLDER/rehearsal"
hybridrun sandbox up
timeout 120 hybridrun run --gpus T4 -- python train.py
hybridrun show 1 --json | grep -m1 '"site": "aws/'
hybridrun get 1 ../second
grep -x 42 ../second/answer
echo "installed from $from on $(python --version), as $(id -un): all is well"
