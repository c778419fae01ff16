import subprocess
from pathlib import Path

import pytest

from hybridrun.cleanup.cron import line_for
from hybridrun.config.home import Home
from hybridrun.model.errors import BadInput

HOME = Home(Path("/data/it's $HOME"), Path("/data/it's $HOME"))


def test_the_line_carries_the_home_and_aws_settings_as_text_but_no_secret():
    secrets = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_ACCESS_KEY_ID", "AWS_NEW_TOKEN")
    environment = {"HYBRIDRUN_HOME": "x", "AWS_PROFILE": "a; b", **dict.fromkeys(secrets, "hush")}
    line = line_for(HOME, 15, environment, [])
    assert line.startswith("*/15 * * * * ")
    assert "hush" not in line
    settings = line.split(" ", 5)[5].partition("PATH=")[0]
    seen = subprocess.check_output(["/bin/sh", "-c", f"{settings} /usr/bin/env"], env={}, text=True)
    assert {"AWS_PROFILE=a; b", f"HYBRIDRUN_HOME={HOME.data}"} <= set(seen.splitlines())


@pytest.mark.parametrize(("minutes", "profile"), [(7, "a"), (0, "a"), (90, "a"), (15, "a\n* * b")])
def test_what_cron_cannot_say_is_refused(minutes, profile):
    with pytest.raises(BadInput):
        line_for(HOME, minutes, {"AWS_PROFILE": profile}, [])
