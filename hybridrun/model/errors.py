"""Errors that a user reads. Each message names the cause and the mend."""


class Error(Exception):
    """The request was sound, but could not be carried out."""

    exit_code = 1


class BadInput(Error):
    """The request itself must change."""

    exit_code = 2


class Forbidden(Error):
    """It is for another user, or for an admin."""
