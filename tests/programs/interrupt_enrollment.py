"""Interrupt enrollments and print acknowledged subjects: kill DIRECTORY | full-disk GALLERY."""

import itertools
import os
import resource
import signal
import sys
import time
from functools import partial

import numpy as np

from osiriskit import Gallery, IrisError, Workers
from tests.gallery.storage_helpers import make_seeded_template

KILL_COUNT = 100
KILLS_PER_GALLERY = 10
SAMPLES_PER_CALL = 20
MAX_FILE_BYTES = 1_500_000


def enroll_seeds(path, seeds, on_acknowledged=lambda: None):
    def print_receipts(receipts):
        subjects = (receipt.entry.subject for receipt in receipts if not receipt.error)
        os.write(1, "".join(f"{subject} " for subject in subjects).encode())
        on_acknowledged()

    with Gallery(path, workers=Workers(1)) as gallery:
        # `enroll_all` consumes its whole input before it stores, and `seeds` may be infinite.
        for batch in itertools.batched(seeds, SAMPLES_PER_CALL, strict=False):
            samples = [(make_seeded_template(seed), str(seed), "L") for seed in batch]
            gallery.enroll_all(samples, acknowledge=print_receipts)


def kill_enrollments(directory):
    """Print one line for a warm-up gallery, and then one for each gallery in `directory`.

    Every tenth process starts on a new file, so that some are killed while creating it. Every
    second kill waits for an acknowledgement, which a loaded machine might not reach in time.
    """
    enroll_seeds(f"{directory}/warm", range(20))
    os.write(1, b"\n")
    for attempt in range(KILL_COUNT):
        gallery_index, kill_index = divmod(attempt, KILLS_PER_GALLERY)
        read_descriptor, write_descriptor = os.pipe()
        if not (child_pid := os.fork()):
            seeds = itertools.count(attempt * 10**6)
            notify_parent = partial(os.write, write_descriptor, b".")
            enroll_seeds(f"{directory}/{gallery_index}.db", seeds, notify_parent)
        os.close(write_descriptor)
        if attempt % 2:
            assert os.read(read_descriptor, 1)
        time.sleep(np.random.default_rng(attempt).uniform(0, 0.1 if kill_index else 0.02))
        os.kill(child_pid, signal.SIGKILL)
        os.waitpid(child_pid, 0)
        os.close(read_descriptor)
        if kill_index == KILLS_PER_GALLERY - 1:
            os.write(1, b"\n")


def enroll_until_disk_is_full(path):
    enroll_seeds(path, range(20))
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_FILE_BYTES, MAX_FILE_BYTES))
    try:
        enroll_seeds(path, range(20, 5000))
    except IrisError as error:
        sys.exit(str(error))


{"kill": kill_enrollments, "full-disk": enroll_until_disk_is_full}[sys.argv[1]](sys.argv[2])
