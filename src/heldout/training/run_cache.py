"""Finished runs, checkpoints and selected resolutions, by key. A damaged file counts as absent."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import safetensors.torch
import torch

from heldout.core.console import print_status
from heldout.core.files import FORMAT, check_format, write_bytes
from heldout.inference.tensors import Tensors, serialize_tensors
from heldout.training.result import Result

Kind = Literal["result", "checkpoint", "resolution"]

_FIELDS = "fields"
_SUM_BYTES = hashlib.sha256().digest_size


@dataclass(frozen=True)
class RunCache:
    """Each file is a SHA-256 sum, then safetensors that hold arrays and one JSON text."""

    directory: Path

    def path(self, key: str, kind: Kind) -> Path:
        return self.directory / f"{key}.{kind}"

    def write(self, key: str, kind: Kind, fields: dict[str, Any], tensors: Tensors) -> None:
        text = bytearray(json.dumps({"format": FORMAT, **fields}).encode())
        content = serialize_tensors({**tensors, _FIELDS: torch.frombuffer(text, dtype=torch.uint8)})
        write_bytes(self.path(key, kind), hashlib.sha256(content).digest() + content)

    def read(self, key: str, kind: Kind) -> tuple[dict[str, Any], Tensors] | None:
        path = self.path(key, kind)
        try:
            stored = path.read_bytes()
        except FileNotFoundError:
            return None
        content = stored[_SUM_BYTES:]
        if hashlib.sha256(content).digest() != stored[:_SUM_BYTES]:
            print_status(f"The stored {kind} {key[:8]} is damaged, and will be computed again.")
            path.unlink(missing_ok=True)
            return None
        tensors = safetensors.torch.load(content)
        return check_format(json.loads(tensors.pop(_FIELDS).numpy().tobytes()), path), tensors

    def save(self, result: Result) -> None:
        self.write(result.key, "result", *result.pack())
        self.path(result.key, "checkpoint").unlink(missing_ok=True)

    def load(self, key: str) -> Result | None:
        stored = self.read(key, "result")
        return Result.unpack(*stored) if stored else None
