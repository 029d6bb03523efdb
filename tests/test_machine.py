"""Defaults that come from the machine, and sizes."""

import pytest
from matmill.engine import PlanError, machine
from matmill.engine.units import format_size, parse_size

V2 = {"job/cpu.max": "50000 100000", "job/memory.max": "4096", "job/step/memory.max": "max"}
V1 = {
    "cpu,cpuacct/job/cpu.cfs_quota_us": "100000",
    "cpu,cpuacct/job/cpu.cfs_period_us": "100000",
    "memory/job/memory.limit_in_bytes": "4096",
}


@pytest.mark.parametrize(
    ("listed", "files"), [("0::/job/step", V2), ("2:cpu,cpuacct:/job\n1:memory:/job", V1)]
)
def test_defaults_respect_cgroups(listed, files, tmp_path, monkeypatch):
    for name, text in (files | {"list": listed}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(machine, "CGROUP_LIST", tmp_path / "list")
    assert (machine.usable_cores(), machine.default_memory_bytes()) == (1, 3072)


def test_the_cache_can_be_moved(tmp_path, monkeypatch):
    monkeypatch.setenv("MATMILL_CACHE_DIR", str(tmp_path))
    assert machine.cache_folder() == tmp_path


def test_sizes():
    assert list(map(parse_size, ["512MiB", "2 GB", "1.5k", 7])) == [1 << 29, 2 * 10**9, 1536, 7]
    assert list(map(format_size, [0, 1023, 1536, 1 << 29])) == [
        "0 B",
        "1023 B",
        "1.5 KiB",
        "512 MiB",
    ]
    for size in ("", "0", "-1", "1 mile"):
        with pytest.raises(PlanError):
            parse_size(size)
