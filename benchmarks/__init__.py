"""Whatever a benchmark starts has no way to a real cloud."""

import os

from tests.support.environment import make_safe

make_safe()
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
