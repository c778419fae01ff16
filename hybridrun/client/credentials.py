"""A job's secrets and registry logins, from the shell and the files of whoever submits it."""

import base64
import contextlib
import json
import os
import re
from pathlib import Path
from typing import Any

from hybridrun import lazy
from hybridrun.model.errors import BadInput
from hybridrun.model.image import registry_of
from hybridrun.model.spec import JobSpec, Secrets

_DOCKER_HUB = "https://index.docker.io/v1/"


def gather(spec: JobSpec, folder: Path | None) -> Secrets:
    if unset := next((name for name in spec.secrets if name not in os.environ), None):
        raise BadInput(f"the secret {unset} is not set in this shell; run 'export {unset}=...'")
    images = [spec.image] if spec.image else []
    if spec.build and folder:
        recipe = (folder / spec.build).read_text(errors="replace")
        images = re.findall(r"(?im)^\s*(?:FROM\s+(?:--\S+\s+)*|ARG\s+\w+=)\"?([\w./:@-]+)", recipe)
    logins = {registry: _login(registry) for registry in map(registry_of, images)}
    variables = {name: os.environ[name] for name in spec.secrets}
    return Secrets(variables, {registry: each for registry, each in logins.items() if each})


def _login(registry: str) -> dict[str, str] | None:
    """The Docker SDK could read these files, but takes half a second to load."""
    path = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker") / "config.json"
    try:
        login = _of_docker(json.loads(path.read_bytes()), registry) if path.exists() else None
    except (ValueError, AttributeError, TypeError):
        raise BadInput(f"{path} is damaged; remove it, and run 'docker login' again") from None
    if login is None and registry == "nvcr.io" and (key := _ngc_key()):
        return {"username": "$oauthtoken", "password": key}
    return login


def _of_docker(config: Any, registry: str) -> dict[str, str] | None:
    server = _DOCKER_HUB if registry == "docker.io" else registry
    helper = config.get("credHelpers", {}).get(server) or config.get("credsStore")
    if helper and (login := _of_helper(helper, server)):
        return login
    for name, entry in config.get("auths", {}).items():
        if name == server or re.sub(r"^https?://|/.*", "", name) == registry:
            if entry.get("identitytoken"):
                return {"identitytoken": entry["identitytoken"]}
            user, _, password = base64.b64decode(entry.get("auth", "")).decode().partition(":")
            return {"username": user, "password": password} if user else None
    return None


def _of_helper(helper: str, server: str) -> dict[str, str] | None:
    with lazy.one_at_a_time:
        import subprocess

    with contextlib.suppress(OSError, subprocess.SubprocessError, ValueError, KeyError):
        command = [f"docker-credential-{helper}", "get"]
        asked = subprocess.run(
            command, input=server.encode(), capture_output=True, timeout=60, check=True
        )
        found = json.loads(asked.stdout)
        if found["Username"] == "<token>":
            return {"identitytoken": found["Secret"]}
        return {"username": found["Username"], "password": found["Secret"]}
    return None


def _ngc_key() -> str | None:
    key = os.environ.get("NGC_API_KEY") or os.environ.get("NGC_CLI_API_KEY")
    with contextlib.suppress(OSError):
        found = re.search(r"(?m)^apikey\s*=\s*(\S+)", (Path.home() / ".ngc/config").read_text())
        return key or (found[1] if found else None)
    return key
