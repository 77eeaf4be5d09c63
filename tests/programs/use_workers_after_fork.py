"""Use `Workers` in a forked child, and exit with its status. The argument names the scenario."""

import multiprocessing
import sys
import threading
import time

from numba.core.compiler_lock import global_compiler_lock

from osiriskit import Workers
from osiriskit._compute.compiler.jit import jit

CONTEXT = multiprocessing.get_context("fork")


@jit
def double_value(value):
    return 2 * value


def double_value_after_delay(value):
    time.sleep(0.001)
    return 2 * value


def check_map(function, method="map"):
    results = getattr(workers.executor, method)(function, range(200))
    assert list(results) == list(range(0, 400, 2))


def hold_compiler_lock(acquired):
    with global_compiler_lock:
        acquired.set()
        time.sleep(0.5)


workers = Workers(2, fork=True)
match sys.argv[1]:
    case "used-pool":
        check_map(double_value_after_delay)
        child = CONTEXT.Process(target=check_map, args=[double_value_after_delay])
    case "daemon":
        child = CONTEXT.Process(
            target=check_map, args=[double_value_after_delay, "map_batched"], daemon=True
        )
    case "compiling":
        acquired = threading.Event()
        threading.Thread(target=hold_compiler_lock, args=[acquired]).start()
        acquired.wait()
        child = CONTEXT.Process(target=check_map, args=[double_value])
child.start()
child.join(120)
child.kill()
sys.exit(child.exitcode != 0)
