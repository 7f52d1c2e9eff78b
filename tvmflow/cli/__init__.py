"""The command line."""

from tvmflow.cli.entry import main

__all__ = ["main"]
