"""What all of Pacer stands on: errors, units, addresses, logging and text files."""

__version__ = "0.2.0"  # as in meson.build
