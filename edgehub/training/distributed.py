"""Devices and process groups: one process, or several that torchrun started."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import distributed

from edgehub._utils.concurrency import get_thread_count
from edgehub._utils.console import log_warning
from edgehub.errors import UsageError, format_parameter
from edgehub.networks.torch_runtime import resolve_device

T = TypeVar("T")


@dataclass(frozen=True)
class ProcessGroup:
    """The processes of one run. With a single process, the collective operations do nothing."""

    device: torch.device
    rank: int = 0
    world_size: int = 1

    @property
    def is_main(self) -> bool:
        """Only the main process writes the run's files, so machines need no shared file system."""
        return self.rank == 0

    def broadcast_object(self, value: T) -> T:
        """Return the main process's `value`."""
        values = [value]
        if self.world_size > 1:
            distributed.broadcast_object_list(values)
        return values[0]

    def reduce_mean(self, values: torch.Tensor) -> list[float]:
        """Return the element-wise mean of `values` over all processes."""
        if self.world_size > 1:
            distributed.all_reduce(values)
        return (values / self.world_size).tolist()

    def get_local_shard(self, items: list[T]) -> list[T]:
        """Return this process's shard of work that every machine must do in full."""
        return items[int(os.environ.get("LOCAL_RANK", 0)) :: int(os.environ.get("LOCAL_WORLD_SIZE", 1))]

    def wait_at_barrier(self) -> None:
        if self.world_size > 1:
            distributed.barrier()


@contextmanager
def open_process_group(device_name: str) -> Iterator[ProcessGroup]:
    """Join the process group that torchrun describes in the environment, if there is one."""
    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(min(previous_thread_count, get_thread_count()))  # torch ignores CPU quotas
    try:
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            yield ProcessGroup(resolve_device(device_name))
            return
        device = resolve_distributed_device(device_name)
        if device.type == "cuda":
            torch.cuda.set_device(device)
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
        try:
            yield ProcessGroup(device, distributed.get_rank(), distributed.get_world_size())
        finally:
            distributed.destroy_process_group()
    finally:
        torch.set_num_threads(previous_thread_count)


def resolve_distributed_device(name: str) -> torch.device:
    """Return this process's device. Each process needs its own GPU, and MPS has no collective operations."""
    process_count, gpu_count = int(os.environ.get("LOCAL_WORLD_SIZE", 1)), torch.cuda.device_count()
    if name == "auto":
        name = "cuda" if gpu_count >= process_count else "cpu"
        if 0 < gpu_count < process_count:
            log_warning(f"{process_count} processes cannot share {gpu_count} GPU, so they train on the CPU")
    if name == "mps":
        raise UsageError(
            f"{format_parameter('device', name)} supports only one process: start one, "
            f"or use {format_parameter('device', 'cpu')}"
        )
    return resolve_device(f"cuda:{os.environ['LOCAL_RANK']}" if name.startswith("cuda") else name)


def seed_generators(seed: int, device: torch.device) -> None:
    """Seed torch's generators of the CPU and of `device`. Dropout draws from that of its tensor's device."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


def preserve_generators(device: torch.device) -> AbstractContextManager[None]:
    """Return a context that restores the generators that `seed_generators` changes."""
    return torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type)


def create_autocast(device: torch.device) -> torch.autocast:
    """Return a mixed-precision context, which uses bfloat16 if the device supports it natively."""
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bfloat16 = device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16)


def run_forward(
    module: torch.nn.Module, inputs: Sequence[torch.Tensor], memory_format: torch.memory_format
) -> Any:
    """Call `module` in mixed precision, with its inputs in `memory_format`."""
    with create_autocast(inputs[0].device):
        return module(*(tensor.contiguous(memory_format=memory_format) for tensor in inputs))


def select_memory_format(device: torch.device, supports_channels_last: bool) -> torch.memory_format:
    """Return the fastest memory format that trains correctly on `device`."""
    # On MPS, channels-last yields wrong batch norm gradients: github.com/pytorch/pytorch/issues/175189.
    return torch.channels_last if supports_channels_last and device.type != "mps" else torch.contiguous_format
