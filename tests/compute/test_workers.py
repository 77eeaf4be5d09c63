import os

import pytest

from osiriskit import Workers
from osiriskit._compute.executors import cpu_quota
from osiriskit.errors import InvalidInputError
from tests.helpers import run_program


@pytest.mark.slow
@pytest.mark.parametrize("scenario", ["used-pool", "daemon", "compiling"])
def test_workers_run_in_a_forked_child(scenario):
    process = run_program("use_workers_after_fork", scenario)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/a/b", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "400000 100000"}, 1),
        (
            "4:memory:/docker/a\n3:cpu,cpuacct:/docker/a",
            {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"},
            2,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        ("0::/", {}, 64),
    ],
)
def test_workers_default_to_the_cpu_quota(tmp_path, monkeypatch, membership, files, expected):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.setattr(cpu_quota, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(cpu_quota, "_MEMBERSHIP_PATH", tmp_path / "membership")
    assert Workers().cores == expected


@pytest.mark.parametrize(
    ("name", "value"), [("jobs", "2"), ("jobs", 0), ("jobs", 1.5), ("scheduler", 8786)]
)
def test_workers_reject_an_invalid_argument(name, value):
    with pytest.raises(InvalidInputError, match=name):
        Workers(**{name: value})
