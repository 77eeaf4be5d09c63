"""Run a command as if torch were not installed."""

import sys

from osiriskit.cli.main import run_and_exit

sys.modules["torch"] = None
run_and_exit()
