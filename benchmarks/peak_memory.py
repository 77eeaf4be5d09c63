"""Run a command, and print its peak resident memory in kB.

This is a process of its own, since a child's peak includes the memory of the parent that forked it.
"""

import resource
import subprocess
import sys

if __name__ == "__main__":
    exit_code = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
    print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
    sys.exit(exit_code not in (0, 1, 3))
