"""Faults that the user can mend. The message names the file, the place, the cause and the cure."""


class BhgenError(Exception):
    exit_status = 1


class DataError(BhgenError):
    """An input is unreadable, inconsistent or too large."""


class UsageError(BhgenError):
    """The options do not make sense together."""

    exit_status = 2
