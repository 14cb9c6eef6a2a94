"""What only a checkout has, and what to do where something is absent."""

from pathlib import Path
from unittest import SkipTest

from ..base.errors import PacerError

REPOSITORY = Path(__file__).parents[3]
BUILD = REPOSITORY / "build"


class Unavailable(PacerError, SkipTest):
    """This machine lacks something. A command reports it, and a test is skipped."""
