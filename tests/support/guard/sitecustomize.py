"""Puts the guard into every Python that the tests start, through PYTHONPATH."""

import network_guard

network_guard.install()
