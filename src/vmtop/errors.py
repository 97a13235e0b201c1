class VmtopError(Exception):
    """A failure that the user is told of in one line, with no traceback."""
