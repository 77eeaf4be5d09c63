"""Acknowledged samples survive faults, and removed samples leave no bytes."""

import subprocess
import sys
import threading

import numpy as np
import pytest

from osiriskit import Gallery, IrisError
from osiriskit.gallery.maintenance import removal
from tests.gallery.storage_helpers import (
    PROGRAM_ENVIRONMENT,
    execute_sql,
    hold_read_transaction,
    make_search_patterns,
    make_seeded_template,
    read_program_output,
)
from tests.helpers import ROOT, make_random_template, run_program


def assert_gallery_intact(path, acknowledged_subjects):
    assert execute_sql(path, "PRAGMA integrity_check") == [("ok",)]
    with Gallery(path) as gallery:
        subjects = [entry.subject for entry in gallery.list()]
        assert set(acknowledged_subjects) <= set(subjects)
        assert len(subjects) == len(set(subjects))
        assert len(subjects) == len(gallery)
        probes = [make_seeded_template(int(subject)) for subject in subjects]
        assert [
            identification.subject for identification in gallery.identify_all(probes, k=1)
        ] == subjects


@pytest.mark.slow
def test_enroll_all_keeps_acknowledged_samples_after_100_kills(tmp_path):
    lines = read_program_output("interrupt_enrollment", "kill", tmp_path).split("\n")
    acknowledged_subjects = [line.split() for line in lines[1:11]]
    assert sum(map(len, acknowledged_subjects)) > 100
    for gallery_index, subjects in enumerate(acknowledged_subjects):
        if subjects or (tmp_path / f"{gallery_index}.db").exists():
            assert_gallery_intact(tmp_path / f"{gallery_index}.db", subjects)


@pytest.mark.slow
def test_enroll_all_keeps_acknowledged_samples_on_full_disk(tmp_path):
    result = run_program(
        "interrupt_enrollment", "full-disk", tmp_path / "g.db", env=PROGRAM_ENVIRONMENT
    )
    assert result.returncode == 1
    assert "g.db: " in result.stderr
    assert "Traceback" not in result.stderr
    assert len(result.stdout.split()) > 20
    assert_gallery_intact(tmp_path / "g.db", result.stdout.split())


@pytest.mark.slow
def test_gallery_reads_consistent_states_during_two_writers(tmp_path):
    path, sample_counts = tmp_path / "g.db", []
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-m", "tests.programs.enroll_in_two_halves", path]
    writers = [subprocess.Popen([*command, start], cwd=ROOT, **pipes) for start in ("0", "300")]
    with Gallery(path) as gallery:

        def search_last_sample():
            sample_counts.append(len(gallery))
            subject = gallery.list()[-1].subject
            probe = make_seeded_template(int(subject))
            assert gallery.identify(probe).subject == subject

        # Each writer pauses halfway, so the reader has run before they finish.
        assert [writer.stdout.readline() for writer in writers] == ["300\n"] * 2
        search_last_sample()
        for writer in writers:
            print(file=writer.stdin, flush=True)
        while any(writer.poll() is None for writer in writers):
            search_last_sample()
        search_last_sample()
    assert [writer.communicate()[0] for writer in writers] == ["300\n"] * 2
    assert sample_counts[0] == 600
    assert sample_counts[-1] == 900
    assert sample_counts == sorted(sample_counts)
    assert_gallery_intact(path, map(str, range(900)))


@pytest.mark.slow
def test_remove_leaves_no_bytes(tmp_path):
    rng = np.random.default_rng(0)
    samples = [
        (make_random_template(rng), f"person-{rng.bytes(rng.integers(6, 200)).hex()}", "L")
        for _ in range(900)
    ]
    with Gallery(tmp_path / "g.db") as gallery, Gallery(tmp_path / "g.db") as other_gallery:
        gallery.enroll_all(samples[:40])
        gallery.enroll_all(samples[40:], bulk=True)
        for template, subject, _ in samples[:3] + samples[::37][1:] + samples[-2:]:
            assert other_gallery.identify(template).subject == subject
            initial_bytes = b"".join(
                path.read_bytes() for path in [*tmp_path.glob("*.db"), *tmp_path.glob("*-wal")]
            )
            assert gallery.remove(subject) == 1
            final_bytes = b"".join(path.read_bytes() for path in tmp_path.iterdir())
            assert subject.encode() in initial_bytes
            assert not any(
                pattern in final_bytes for pattern in make_search_patterns(template, subject)
            )
            assert other_gallery.identify(template).subject is None
        assert gallery.enroll(*samples[0])
        assert other_gallery.identify(samples[0][0]).subject == samples[0][1]


def test_remove_times_out_while_reader_holds_old_pages(tmp_path, monkeypatch):
    monkeypatch.setattr(removal, "_READER_TIMEOUT_SECONDS", 0.3)
    with Gallery(tmp_path / "g.db") as gallery:
        gallery.enroll(make_seeded_template(0), "somebody")
        with hold_read_transaction(gallery.path), pytest.raises(IrisError, match="again"):
            gallery.remove("somebody")
        assert gallery.remove("somebody") == 0
        assert all(b"somebody" not in path.read_bytes() for path in tmp_path.iterdir())


def test_gallery_enrolls_from_several_threads(tmp_path):
    with Gallery(tmp_path / "g.db") as gallery:

        def enroll_subject_range(start):
            for seed in range(start, start + 20):
                gallery.enroll(make_seeded_template(seed), str(seed))

        threads = [
            threading.Thread(target=enroll_subject_range, args=[start]) for start in (0, 10, 20, 30)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert_gallery_intact(tmp_path / "g.db", map(str, range(50)))
