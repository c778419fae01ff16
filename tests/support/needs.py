"""Skipping what this machine cannot run, except in CI, where that is a failure."""

import importlib.util
import os

import pytest


def need(condition, what):
    if condition:
        return
    if os.environ.get("CI"):
        pytest.fail(f"CI must provide {what}")
    pytest.skip(f"needs {what}")


def need_horovod():
    need(importlib.util.find_spec("horovod"), "Horovod, which 'make horovod' builds")
