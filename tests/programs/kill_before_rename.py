"""Run a command, and send it a signal just before its first rename: SIGNAL ARGUMENT..."""

import os
import signal
import sys

from osiriskit.cli.main import main


def kill_at_rename(event, arguments):
    if event == "os.rename" and ".part" in str(arguments[0]):
        os.kill(os.getpid(), signal.Signals[sys.argv[1]])


sys.addaudithook(kill_at_rename)
sys.exit(main(sys.argv[2:]))
