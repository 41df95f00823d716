"""The selection of devices and memory formats for training."""

import pytest

torch = pytest.importorskip("torch")

from edgehub.training.distributed import resolve_distributed_device, select_memory_format


@pytest.mark.parametrize(("gpu_count", "expected"), [(0, "cpu"), (1, "cpu"), (2, "cuda:1")])
def test_two_processes_use_gpus_only_if_each_has_one(monkeypatch, gpu_count, expected):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpu_count)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert str(resolve_distributed_device("auto")) == expected


def test_mps_never_trains_channels_last():
    assert select_memory_format(torch.device("mps"), supports_channels_last=True) == torch.contiguous_format
    assert select_memory_format(torch.device("cpu"), supports_channels_last=True) == torch.channels_last
