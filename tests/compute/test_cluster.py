"""Tests with a Dask scheduler and worker processes on the loopback interface."""

import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from distributed import Client, LocalCluster, get_worker

from osiriskit import Gallery, IrisError, Pipeline, Workers, evaluate
from osiriskit._compute import progress
from osiriskit._compute.executors import cluster as cluster_module
from osiriskit.gallery.search import index
from osiriskit.gallery.storage.shards import ShardTable
from tests.helpers import ROOT, make_noisy_copy, make_random_template

pytestmark = pytest.mark.slow
CLUSTER_OPTIONS = {
    "host": "127.0.0.1",
    "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    "silence_logs": 50,
}
IN_PROCESS_OPTIONS = CLUSTER_OPTIONS | {"processes": False, "protocol": "tcp://"}


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(n_workers=2, threads_per_worker=1, **CLUSTER_OPTIONS) as local_cluster:
        yield local_cluster


def kill_worker(cluster):
    """Kill the worker that stores the most data. Its nanny restarts it with empty memory."""
    with Client(cluster, set_as_default=False) as client:
        client.wait_for_workers(2)
        worker_address = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
        os.kill(client.run(os.getpid, workers=[worker_address])[worker_address], signal.SIGKILL)


@pytest.fixture
def worker_kills(cluster):
    """A list that records the kill of a worker at the second item of the first tracked loop."""
    kills = []

    def track_progress(items, *_):
        for item_index, item in enumerate(items):
            if item_index == 1 and not kills:
                kills.append(kill_worker(cluster))
            yield item

    with progress.progress_display.set(track_progress):
        yield kills


def test_commands_give_equal_results_on_cluster(cli, cluster, eyes, tmp_path):
    scheduler_options = "--scheduler", cluster.scheduler_address
    for directory, options in ("local", ()), ("cluster", scheduler_options):
        assert cli("encode", eyes, "-o", directory, *options).code == 0
    local_templates, cluster_templates = (
        {path.name: path.read_bytes() for path in tmp_path.glob(f"{directory}/*.iris")}
        for directory in ("local", "cluster")
    )
    assert len(local_templates) == 72
    assert local_templates == cluster_templates
    cli("gallery", "enroll", "g.db", "local")
    cli("gallery", "enroll", "g.db", "local/001_L_01.iris", "--subject", "duplicate", "--force")
    for command in (
        ("evaluate", eyes, "-o", "out"),
        ("gallery", "identify", "g.db", eyes),
        ("gallery", "dedupe", "g.db"),
    ):
        assert cli(*command, "--json").json == cli(*command, "--json", *scheduler_options).json


def test_evaluate_recovers_from_worker_crash(cluster, eyes, request):
    expected = evaluate(eyes).metrics()
    kills = request.getfixturevalue("worker_kills")
    with Workers(scheduler=cluster.scheduler_address) as workers:
        assert evaluate(eyes, workers=workers).metrics() == expected
    assert kills


def test_gallery_caches_partitions_on_workers_and_recovers_from_crash(
    cluster, tmp_path, monkeypatch, request
):
    monkeypatch.setattr(index, "_PARTITION_BYTES", 1)
    rng = np.random.default_rng(0)
    samples = [
        (make_random_template(rng), str(subject_index), "L") for subject_index in range(1500)
    ]
    samples += [
        (make_noisy_copy(rng, template), f"duplicate {name}", "L")
        for template, name, _ in samples[::200]
    ]
    probes = [make_noisy_copy(rng, template) for template, *_ in samples[::100]]
    with Gallery(tmp_path / "g.db") as local_gallery:
        local_gallery.enroll_all(samples, bulk=True)
        expected_results, duplicates = local_gallery.identify_all(probes), local_gallery.dedupe()
    assert len(duplicates.pairs) == 8
    with (
        Workers(scheduler=cluster.scheduler_address) as workers,
        Gallery(local_gallery.path, workers=workers) as cluster_gallery,
    ):
        assert cluster_gallery.identify_all(probes) == expected_results
        with monkeypatch.context() as patch:
            patch.delattr(ShardTable, "read_blocks")
            assert cluster_gallery.identify_all(probes) == expected_results
        kill_worker(cluster)
        assert cluster_gallery.identify_all(probes) == expected_results
        kills = request.getfixturevalue("worker_kills")
        assert cluster_gallery.dedupe() == duplicates
        assert kills


def test_encode_command_rejects_worker_with_different_segmenter(cli, eyes, tmp_path):
    shutil.copytree(ROOT / "osiriskit", package_directory := tmp_path / "modified/osiriskit")
    with (package_directory / "segmentation/segmenter.npz").open("ab") as model_file:
        model_file.write(b"x")  # the archive remains valid
    with LocalCluster(n_workers=0, **CLUSTER_OPTIONS) as empty_cluster:
        address = empty_cluster.scheduler_address
        command_line = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--no-nanny"]
        command_line += ["--host", "127.0.0.1", "--no-dashboard"]
        with subprocess.Popen(
            command_line, cwd=package_directory.parent, stderr=subprocess.DEVNULL
        ) as worker:
            result = cli("encode", eyes, "-o", "out", "--scheduler", address)
            worker.kill()
    assert result.code == 2
    assert "same build on every machine" in result.err
    assert not list(tmp_path.glob("out/*.iris"))


@pytest.mark.parametrize(
    ("lost_component", "message"), [("workers", "no workers"), ("all", "was lost")]
)
def test_encode_all_raises_when_cluster_is_lost(eyes, monkeypatch, lost_component, message):
    monkeypatch.setattr(cluster_module, "_RESTART_TIMEOUT_SECONDS", 2)
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, **CLUSTER_OPTIONS) as temporary_cluster,
        Workers(scheduler=temporary_cluster.scheduler_address) as workers,
    ):
        results = Pipeline().encode_all(sorted(eyes.glob("*.png")) * 20, workers)
        next(results)
        temporary_cluster.scale(0) if lost_component == "workers" else temporary_cluster.close()
        with pytest.raises(cluster_module.ClusterError, match=message):
            list(results)


def test_cluster_executor_uses_workers_added_later(monkeypatch):
    monkeypatch.setattr(cluster_module, "_UPDATE_INTERVAL_SECONDS", 0)
    with (
        LocalCluster(n_workers=1, threads_per_worker=2, **IN_PROCESS_OPTIONS) as cluster,
        Workers(scheduler=cluster.scheduler_address) as workers,
    ):
        cluster.scale(8)
        cluster.wait_for_workers(8)

        def get_worker_address(_):
            time.sleep(0.5)
            return get_worker().address

        assert len(set(workers.executor.map(get_worker_address, range(48)))) == 8


def test_cluster_executor_rejects_added_worker_with_different_release(monkeypatch):
    monkeypatch.setattr(cluster_module, "_UPDATE_INTERVAL_SECONDS", 0)
    with (
        LocalCluster(n_workers=1, **IN_PROCESS_OPTIONS) as cluster,
        Workers(scheduler=cluster.scheduler_address) as workers,
    ):
        monkeypatch.setattr(cluster_module, "_make_release_reader", lambda: lambda: "0.0.1")
        cluster.scale(2)
        cluster.wait_for_workers(2)
        with pytest.raises(IrisError, match=r"this worker has osiriskit 0\.0\.1"):
            list(workers.executor.map(abs, [1]))
