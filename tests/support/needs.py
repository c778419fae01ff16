"""Skipping what this machine cannot run, except in CI, where that is a failure."""

import os

import pytest


def need(condition, what):
    if condition:
        return
    if os.environ.get("CI"):
        pytest.fail(f"CI must provide {what}")
    pytest.skip(f"needs {what}")
