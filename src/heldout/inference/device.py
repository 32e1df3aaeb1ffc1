"""The device, precision and thread count of a computation."""

from dataclasses import dataclass, field

import numpy as np
import torch

from heldout.inference import hardware


@dataclass(frozen=True)
class DeviceConfig:
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    bf16: bool = False
    threads: int = 1

    def numerics(self) -> dict[str, str]:
        """Return everything besides params, data and code that can change a result's bits."""
        return {
            "hardware": hardware.describe_device(self.device),
            "precision": "bf16" if self.bf16 else "fp32",
            "threads": str(self.threads),
            "torch": torch.__version__,
            "numpy": np.__version__,
        }

    def autocast(self) -> torch.autocast:
        # The cache of cast weights must not outlive a step that a graph captures.
        return torch.autocast(self.device.type, torch.bfloat16, self.bf16, cache_enabled=False)


def select_device(
    requested: str = "auto", precision: str = "auto", threads: int | None = None
) -> DeviceConfig:
    """Resolve values of `train.device`, `train.precision` and `train.threads` on this machine."""
    device = torch.device(hardware.find_devices(requested)[0])
    bf16 = precision == "auto" and hardware.has_native_bf16(device)
    return DeviceConfig(device, bf16, threads or hardware.count_cores())
