"""The shell's variables that cron and systemd need, to use the same home and account."""

import os
import re
from collections.abc import Mapping

from hybridrun.config.home import Home

# Named one by one, so that a secret that AWS adds some day is not copied.
_CARRIED = re.compile(
    r"XDG_(CONFIG|DATA)_HOME|AWS_((DEFAULT_)?(PROFILE|REGION)|ENDPOINT_URL\w*|CA_BUNDLE|ROLE_ARN"
    r"|(CONFIG|SHARED_CREDENTIALS|WEB_IDENTITY_TOKEN)_FILE|EC2_METADATA_\w+|USE_\w+_ENDPOINT"
    r"|ROLE_SESSION_NAME|STS_REGIONAL_ENDPOINTS|RETRY_MODE|MAX_ATTEMPTS)"
)


def carried_over(home: Home, environment: Mapping[str, str]) -> dict[str, str]:
    carried = {
        name: os.path.abspath(value) if value and name.endswith("_FILE") else value
        for name, value in sorted(environment.items())
        if _CARRIED.fullmatch(name)
    }
    return carried | (
        {"HYBRIDRUN_HOME": str(home.data)} if environment.get("HYBRIDRUN_HOME") else {}
    )
