"""Where the package keeps what is not Python."""

from pathlib import Path

PACKAGE = Path(__file__).parents[1]
NATIVE = PACKAGE / "_native"  # programs and shared libraries
