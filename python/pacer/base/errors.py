"""The errors that `pacer` reports without a traceback, and its exit statuses."""

import errno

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


class NotYet(PacerError):
    """A fault that may pass by itself, so a daemon that meets it at its start waits."""


def of_file(error: OSError, message: str) -> PacerError:
    """A wrong name or permission is bad input. A full disk, say, is not."""
    passing = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ENOMEM, errno.EMFILE, errno.ENFILE)
    return (PacerError if error.errno in passing else InputError)(message)
