"""The error that the command prints without a traceback."""


class BenchError(Exception):
    """Something that the user can put right. The message names the cause."""
