"""Serialization of named tensors."""

import hashlib

import safetensors.torch
import torch

Tensors = dict[str, torch.Tensor]


def serialize_tensors(tensors: Tensors, metadata: dict[str, str] | None = None) -> bytes:
    """Return safetensors bytes, for tensors of any device, memory layout or shared storage."""
    copies = {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }
    return safetensors.torch.save(copies, metadata)


def hash_tensors(tensors: Tensors) -> str:
    return hash_content(serialize_tensors(tensors))


def hash_content(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
