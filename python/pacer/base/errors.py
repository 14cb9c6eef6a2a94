"""The errors that `pacer` reports without a traceback, and its exit statuses."""

EXIT_DONE = 0
EXIT_FAILED = 1
EXIT_BAD_INPUT = 2
EXIT_INCONCLUSIVE = 3


class PacerError(Exception):
    """Something failed. The message says what, and what to do about it."""

    status = EXIT_FAILED


class InputError(PacerError):
    """Bad usage or a bad file. The message names the file, the place and the cure."""

    status = EXIT_BAD_INPUT
