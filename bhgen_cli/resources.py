"""The processors and memory that this process may use, on a laptop or in a cluster job."""

import math
import os
import resource
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from bhgen_cli.errors import DataError

# What any command holds, apart from its data.
PROGRAM_BYTES = 1.2e8
_CGROUPS = Path("/sys/fs/cgroup")
_MEGABYTE = 2**20
# For the stacks of threads, the buffers of BLAS, and libraries that are yet to be loaded.
_RESERVED_LATER = 130 * _MEGABYTE


def _control_group_settings(controller: str, name: str) -> Iterator[list[str]]:
    """A setting of this process's control group and of each ancestor, since any of them binds."""
    membership = Path("/proc/self/cgroup")
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            relative = Path(group.lstrip("/"))
            for folder in (relative, *relative.parents):
                setting = _CGROUPS / controllers / folder / name
                if os.access(setting, os.R_OK):
                    yield setting.read_text().split()


def _job_setting(name: str) -> int:
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() else 0


def available_threads() -> int:
    limits = [os.process_cpu_count() or 1]
    limits.append(_job_setting("SLURM_CPUS_PER_TASK") or _job_setting("SLURM_CPUS_ON_NODE"))
    quotas = [(quota, period) for quota, period in _control_group_settings("", "cpu.max")]
    for (quota,), (period,) in zip(
        _control_group_settings("cpu", "cpu.cfs_quota_us"),
        _control_group_settings("cpu", "cpu.cfs_period_us"),
        strict=False,
    ):
        quotas.append((quota, period))
    limits += [math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdecimal()]
    return min(limit for limit in limits if limit > 0)


def _address_space_limits() -> Iterator[int]:
    """`ulimit -v` and `-d` also count what libraries and threads reserve but never touch."""
    usage = Path("/proc/self/statm")
    for kind, column in ((resource.RLIMIT_AS, 0), (resource.RLIMIT_DATA, 5)):
        if (limit := resource.getrlimit(kind)[0]) > 0:
            pages = list(map(int, usage.read_text().split())) if usage.exists() else [0] * 6
            untouched = (pages[column] - pages[1]) * resource.getpagesize()
            yield max(limit - untouched - _RESERVED_LATER, 1)


@cache
def _control_group_memory() -> list[int]:
    names = (("", "memory.max"), ("memory", "memory.limit_in_bytes"))
    settings = (value for name in names for (value,) in _control_group_settings(*name))
    return [int(value) for value in settings if value.isdecimal()]


def available_memory() -> int:
    """Bytes: the least of the machine's memory and every limit set on this job."""
    limits = [
        os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        *_address_space_limits(),
        *_control_group_memory(),
        _job_setting("SLURM_MEM_PER_NODE") * _MEGABYTE,
        _job_setting("SLURM_MEM_PER_CPU") * _job_setting("SLURM_CPUS_ON_NODE") * _MEGABYTE,
    ]
    return min(limit for limit in limits if limit > 0)


def require_memory(n_bytes: float, what: str, cure: str) -> None:
    """Refuses, before anything is allocated, work that cannot fit."""
    available = available_memory()
    if n_bytes > available:
        raise DataError(
            f"{what} needs about {n_bytes / 1e9:,.2f} GB of memory, and this job may use "
            f"{available / 1e9:,.2f} GB. {cure}"
        )
