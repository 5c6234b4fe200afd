import os

import pytest

from rretina import _cpus
from tests.samples import write

GIGABYTE = 2**30
CGROUPS = {
    "a container": ("0::/", {"cpu.max": "150000 100000", "memory.max": f"{GIGABYTE}"}),
    "a Slurm job, limited above its step": (
        "0::/job/step",
        {"job/cpu.max": "200000 100000", "job/memory.max": f"{GIGABYTE}\n", "job/step/memory.max": "max\n"},
    ),
    "version 1, in a container that sees the host's names": (
        "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n1:name=systemd:/",
        {
            "cpu,cpuacct/cpu.cfs_quota_us": "200000",
            "cpu,cpuacct/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": f"{GIGABYTE}",
        },
    ),
}


@pytest.fixture
def limits(tmp_path, monkeypatch):
    def read(membership, files):
        write(tmp_path, files | {"membership": membership})
        monkeypatch.setattr(_cpus, "_MEMBERSHIP", tmp_path / "membership")
        monkeypatch.setattr(_cpus, "_CGROUPS", tmp_path)
        monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
        return _cpus.get_cpu_count(), _cpus.get_memory_limit()

    return read


@pytest.mark.parametrize("name", CGROUPS)
def test_a_cgroups_limits_count(limits, name):
    assert limits(*CGROUPS[name]) == (2, GIGABYTE)


def test_without_limits_the_allowed_cores_and_the_ram_count(limits):
    files = {"cpu.max": "max 100000", "memory.max": "max", "cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "9"}
    assert limits("0::/\n1:cpu:/", files) == (64, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
