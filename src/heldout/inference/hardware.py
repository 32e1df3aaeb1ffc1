"""Hardware detection, and the settings that make arithmetic deterministic."""

import os
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil
import torch

from heldout.core.allocator import keep_freed_memory
from heldout.core.errors import UserError


def count_cores() -> int:
    """Return the number of cores that this process may use, sample_uniform a container's limits."""
    from joblib import cpu_count

    return int(cpu_count())


def get_free_memory() -> int:
    return min(get_memory_limit(), psutil.virtual_memory().available)


def get_memory_limit() -> int:
    """Return the memory of the machine or of the enclosing cgroup, in bytes."""
    limits = [psutil.virtual_memory().total]
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            name = "memory.limit_in_bytes" if controller == "memory" else "memory.max"
            for directory in (Path(group), *Path(group).parents):
                with suppress(OSError, ValueError):  # no such file, or the word "max"
                    limits.append(
                        int(Path(f"/sys/fs/cgroup/{controller}{directory}", name).read_text())
                    )
    return min(limits)


def find_devices(requested: str) -> list[str]:
    """Return the devices that a value of `train.device` selects, without unusable GPUs."""
    if requested == "cpu" or (requested == "mps" and torch.backends.mps.is_available()):
        return [requested]
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if usable := [gpu for gpu in gpus if requested in (gpu, "cuda", "auto") and _can_run(gpu)]:
        return usable
    if requested == "auto":
        return ["cpu"]
    raise UserError(
        f"train.device or --device: PyTorch finds no usable {requested} here. Use auto or cpu."
    )


@cache
def _can_run(gpu: str) -> bool:
    """Launch one kernel: PyTorch also counts GPUs that its build or the driver cannot use."""
    try:
        torch.ones(1, device=gpu).add(1).item()
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        reason = str(error).strip().partition("\n")[0]
        message = f"PyTorch {torch.__version__} cannot use {gpu} ({reason})."
        print(f"{message} Without a usable GPU, device auto uses the CPU.", file=sys.stderr)
        return False
    return True


def has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


@cache
def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, cuDNN {torch.backends.cudnn.version()}"
    name = platform.processor() or platform.machine()
    with suppress(OSError):
        first_core = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
        fields = re.findall(r"^(?:model name|cpu family|model)\s*: (.+)", first_core, re.MULTILINE)
        name = " ".join(reversed(fields)) or name
    return f"{name}, {'MPS' if device.type == 'mps' else torch.backends.cpu.get_cpu_capability()}"


@contextmanager
def use_deterministic_mode(device: torch.device, threads: int) -> Iterator[None]:
    """Set the thread count and CUDA options so that results are bitwise reproducible."""
    keep_freed_memory()
    if device.type == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.backends.cudnn.benchmark = False
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)
