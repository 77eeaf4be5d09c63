"""Assert that a maintenance operation is atomic under a fault: DIRECTORY FAULT OPERATION.

Each attempt runs in a forked process, on a new copy of the gallery.
"""

import os
import resource
import shutil
import signal
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

from osiriskit import Gallery, IrisError, Workers
from osiriskit.errors import DamagedError, NotFoundError
from tests.gallery.storage_helpers import execute_sql, make_search_patterns, make_seeded_template

WORK_PATH = "work/g.db"
TRUNCATED_FILE_BYTES = 40_000
TABLES_AFTER_FORMAT_1 = (
    "state",
    "details",
    "shard_sums",
    "log",
    "metadata",
    "tombstones",
    "tombstone_count",
)
CONCURRENT_SEEDS = range(700, 730)

directory, fault, operation = sys.argv[1:]


def open_gallery(path=WORK_PATH):
    return Gallery(path, workers=Workers(1))


def format_subject(seed):
    return f"subject {seed};"


def enroll_seeds(path, seeds):
    samples = ((make_seeded_template(seed), format_subject(seed), "L") for seed in seeds)
    open_gallery(path).enroll_all(samples, bulk=True)


def create_galleries():
    enroll_seeds("start.db", range(300))
    enroll_seeds("other.db", range(300, 400))
    open_gallery("start.db").backup("backup.db")
    enroll_seeds("start.db", range(500, 520))
    if operation == "migrate":
        for table in TABLES_AFTER_FORMAT_1:
            execute_sql("start.db", f"DROP TABLE {table}")
        execute_sql("start.db", "PRAGMA user_version=1")
        execute_sql("start.db", "VACUUM")
    if operation == "restore-corrupt":
        os.truncate("start.db", TRUNCATED_FILE_BYTES)


def run_operation(delay_seconds=0):
    time.sleep(delay_seconds)
    match operation:
        case "merge":
            open_gallery().merge("other.db")
        case "restore" | "restore-corrupt":
            open_gallery().restore("backup.db", force=True)
        case "remove":
            open_gallery().remove_samples(*range(1, 300, 7))
        case "migrate":
            enroll_seeds(WORK_PATH, [600])


def reset_gallery():
    shutil.rmtree("work", ignore_errors=True)
    os.mkdir("work")
    shutil.copy("start.db", WORK_PATH)


def read_verified_samples():
    """Return each sample's subject and id, or None if the file is still truncated."""
    if operation == "restore-corrupt" and os.path.getsize(WORK_PATH) == TRUNCATED_FILE_BYTES:
        return None
    gallery = open_gallery()
    gallery.check()
    return [(record.subject, record.id) for record in gallery.list()]


def fork_child(function):
    """Run `function` in a child, which exits with 1 on an expected error and 2 on any other."""
    if not (child_pid := os.fork()):
        try:
            function()
        except BaseException as error:
            print(repr(error), file=sys.stderr)
            is_expected = isinstance(error, IrisError) and not isinstance(error, DamagedError)
            os._exit(1 if is_expected else 2)
        os._exit(0)
    return child_pid


def wait_for_exit_code(child_pid):
    return os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])


def assert_rerun_completes_operation():
    try:
        run_operation()
    except NotFoundError as error:
        assert operation == "remove", error
        assert "has no sample" in str(error), error
    assert read_verified_samples() == final_samples
    assert set(os.listdir("work")) <= {"g.db", "g.db-lock"}
    if erased_seed := {"remove": 7, "restore": 510}.get(operation):
        data = Path(WORK_PATH).read_bytes()
        patterns = make_search_patterns(
            make_seeded_template(erased_seed), format_subject(erased_seed)
        )
        assert not any(pattern in data for pattern in patterns)


def run_with_kills():
    reset_gallery()
    start_time = time.monotonic()
    assert wait_for_exit_code(fork_child(run_operation)) == 0
    duration_seconds = time.monotonic() - start_time
    killed_count = 0
    for fraction in np.linspace(0.05, 1.1, 15):
        reset_gallery()
        child_pid = fork_child(run_operation)
        time.sleep(fraction * duration_seconds)
        os.kill(child_pid, signal.SIGKILL)
        killed_count += wait_for_exit_code(child_pid) < 0
        assert read_verified_samples() in (initial_samples, final_samples)
        assert_rerun_completes_operation()
    assert killed_count


def run_with_file_size_limit(max_file_bytes):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
    run_operation()


def run_with_full_disk():
    exit_codes = set()
    for max_file_bytes in 40_000, 100_000, 400_000, 1_000_000, 1_700_000, 2_000_000, 9_000_000:
        reset_gallery()
        exit_code = wait_for_exit_code(
            fork_child(partial(run_with_file_size_limit, max_file_bytes))
        )
        exit_codes.add(exit_code)
        assert read_verified_samples() in (
            (initial_samples, final_samples) if exit_code else (final_samples,)
        )
        assert_rerun_completes_operation()
    assert exit_codes == {0, 1}, exit_codes


def enroll_one_by_one():
    for seed in CONCURRENT_SEEDS:
        enroll_seeds(WORK_PATH, [seed])


def run_with_concurrent_writer():
    concurrent_subjects = list(map(format_subject, CONCURRENT_SEEDS))
    for delay_seconds in 0, 0.03, 0.1:
        Path("live.db").unlink(missing_ok=True)  # each migration yields a new gallery id
        reset_gallery()
        child_pids = [
            fork_child(enroll_one_by_one),
            fork_child(partial(run_operation, delay_seconds)),
        ]
        for _ in range(3):
            assert open_gallery().backup("live.db").samples == len(open_gallery("live.db").list())
        assert list(map(wait_for_exit_code, child_pids)) == [0, 0]
        subjects = [subject for subject, _ in read_verified_samples()]
        added_subjects = [subject for subject in subjects if subject in concurrent_subjects]
        other_subjects = [subject for subject in subjects if subject not in concurrent_subjects]
        assert other_subjects == [subject for subject, _ in final_samples]
        # A restore discards the samples enrolled before it, and their ids stay used.
        discarded_count = (
            len(concurrent_subjects) - len(added_subjects) if operation == "restore" else 0
        )
        assert added_subjects == concurrent_subjects[discarded_count:]
        enroll_seeds(WORK_PATH, [800])
        assert read_verified_samples()[-1][1] == 351 + {"merge": 100, "migrate": 1}.get(
            operation, 0
        )


os.chdir(directory)
create_galleries()
reset_gallery()
initial_samples = read_verified_samples()
run_operation()
final_samples = read_verified_samples()
assert initial_samples != final_samples
{"kill": run_with_kills, "full-disk": run_with_full_disk, "writer": run_with_concurrent_writer}[
    fault
]()
