"""The number of CPUs that this process may use, given its affinity and its cgroup's quota."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_MEMBERSHIP_PATH = Path("/proc/self/cgroup")


def count_usable_cpus() -> int:
    """Return the CPU count, limited to the smallest quota, which is rounded up."""
    return min([os.process_cpu_count() or 1, *_read_quotas()])


def _read_quotas() -> Iterator[int]:
    """Yield the quota in CPUs of this process's cgroup, and of each ancestor that has one."""
    with suppress(OSError):  # no cgroups on this system
        for line in os.fsdecode(_MEMBERSHIP_PATH.read_bytes()).splitlines():
            _, controllers, group_name = line.split(":", 2)
            if not controllers:  # cgroup v2
                mount, file_names = _CGROUP_ROOT, ["cpu.max"]
            elif "cpu" in controllers.split(","):
                mount, file_names = _CGROUP_ROOT / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
            else:
                continue
            # A container may see the host's group name, with its own group mounted as the root.
            group = Path(group_name.lstrip("/"))
            for ancestor in group, *group.parents:
                with suppress(OSError):
                    texts = [(mount / ancestor / name).read_text() for name in file_names]
                    quota, period = " ".join(texts).split()
                    if quota.isdigit():  # "max" and "-1" mean no limit
                        yield math.ceil(int(quota) / int(period))
