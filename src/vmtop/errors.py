"""The exception for errors that are reported to the user."""


class VmtopError(Exception):
    """A failure that is reported in one line, with no traceback."""
