"""A systemd unit for the scheduler."""

import os
import sys
from collections.abc import Mapping

from hybridrun.config.home import Home

_PASSED_ON = ("PATH", "HYBRIDRUN_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "AWS_PROFILE")


def text(home: Home, environment: Mapping[str, str], system_user: str | None) -> str:
    """With a user, it is one of the system's, which gets the folder for a team's socket."""
    variables = {name: environment[name] for name in _PASSED_ON if environment.get(name)}
    if "HYBRIDRUN_HOME" in variables:
        variables["HYBRIDRUN_HOME"] = os.fspath(home.data)
    shared = [f"User={system_user}", "RuntimeDirectory=hybridrun", "RuntimeDirectoryPreserve=yes"]
    lines = [
        *("[Unit]", "Description=hybridrun scheduler", "After=network-online.target", ""),
        "[Service]",
        f"ExecStart={_quoted(sys.executable).replace('$', '$$')} -m hybridrun scheduler run",
        *(f"Environment={_quoted(f'{name}={value}')}" for name, value in variables.items()),
        *(shared if system_user else ()),
        *("Restart=on-failure", "RestartSec=5"),
        *("# Jobs on this machine must outlive the scheduler.", "KillMode=process", ""),
        *("[Install]", f"WantedBy={'multi-user' if system_user else 'default'}.target", ""),
    ]
    return "\n".join(lines)


def _quoted(word: str) -> str:
    for special, escaped in (("\\", "\\\\"), ('"', '\\"'), ("\n", "\\n"), ("%", "%%")):
        word = word.replace(special, escaped)
    return f'"{word}"'
