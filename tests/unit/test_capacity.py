from types import SimpleNamespace

import pytest

from lookalike_core import system_resources

GB = 1 << 30


@pytest.mark.parametrize(
    ("memory_gb", "gpu_bytes", "expected_count"),
    [(128, None, 16), (128, 80 * GB, 16), (128, 8 * GB, 5), (128, GB // 2, 1), (8, 80 * GB, 4)],
)
def test_process_count_is_limited_by_cpus_memory_and_gpu_memory(
    memory_gb, gpu_bytes, expected_count, monkeypatch, tmp_path
):
    monkeypatch.setattr(system_resources, "CGROUP_DIRECTORY", tmp_path)
    monkeypatch.setattr(system_resources, "get_cpu_count", lambda: 16)
    monkeypatch.setattr(system_resources.psutil, "virtual_memory", lambda: SimpleNamespace(total=memory_gb * GB))
    assert system_resources.get_default_process_count(gpu_bytes) == expected_count
