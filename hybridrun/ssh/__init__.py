"""Reaching a host as `ssh` would, through paramiko. Host keys are always checked."""
