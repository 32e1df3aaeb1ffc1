"""Batches of rows on the device: resident there if they fit, streamed from the host if not."""

import mmap
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from heldout.core.parallel import map_ahead
from heldout.data.dataset import Rows
from heldout.inference.hardware import get_free_memory

_READER_COUNT = 8
_UPLOAD_BYTES = 1 << 28
_resident: WeakValueDictionary[tuple[int, torch.device], Tensor] = WeakValueDictionary()


class BatchLoader:
    def __init__(self, array: NDArray[Any], device: torch.device) -> None:
        self._source = array  # keeps its id, the key of the resident copy, from being reused
        self._array = np.asarray(array)
        self._device = device
        self._resident = _upload(array, device)
        self._from_disk = isinstance(array, np.memmap) and array.nbytes > get_free_memory() // 2
        if self._from_disk and isinstance(array.base, mmap.mmap) and hasattr(mmap, "MADV_RANDOM"):
            array.base.madvise(mmap.MADV_RANDOM)  # disable read-ahead for shuffled rows

    @property
    def row_size(self) -> int:
        return int(self._array[0].size)

    def iterate_batches(self, rows: Rows, size: int) -> Iterator[Tensor]:
        if self._resident is not None:
            for chunk in torch.from_numpy(rows).to(self._device).split(size):
                yield self._resident.index_select(0, chunk)
            return
        chunks = (rows[start : start + size] for start in range(0, max(len(rows), 1), size))
        take = partial(self._array.take, axis=0)
        with ThreadPoolExecutor(_READER_COUNT) as pool:  # starts no thread unless it is used
            ahead = map_ahead(pool, take, chunks, _READER_COUNT)
            for batch in ahead if self._from_disk else map(take, chunks):
                yield torch.from_numpy(batch).to(self._device)


def _upload(array: NDArray[Any], device: torch.device) -> Tensor | None:
    """Return one GPU copy for all runs, if that leaves half of its memory free."""
    if device.type != "cuda":
        return None
    if (resident := _resident.get((id(array), device))) is not None:
        return resident
    if array.nbytes > torch.cuda.mem_get_info(device)[0] // 2:
        return None
    tensor = torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), device=device)
    rows = max(1, _UPLOAD_BYTES // array[0].nbytes)
    for start in range(0, len(array), rows):
        tensor[start : start + rows] = torch.from_numpy(np.array(array[start : start + rows]))
    torch.cuda.synchronize(device)  # other runs read it from streams of their own
    _resident[id(array), device] = tensor
    return tensor
