"""Run a command, then print which of the slow libraries it imported."""

import sys

from osiriskit.cli.main import main

main(sys.argv[1:])
print({"numba", "torch", "numpy"} & sys.modules.keys())
