"""The twin of streaming.rs: the loop over a memory-mapped file that a user of CuPy writes first."""

import os
import tempfile

import cupy
import numpy

from libraries import Library

from .common import CUPY, Work, real

SHAPE = [256, 1024, 1024]
# Frames in a chunk: 16 MiB, as map_chunks chooses.
STEP = 4


def twin(peer: Library) -> Work | None:
    if peer.name != CUPY:
        return None
    # The folder is deleted with the last function that refers to it.
    folder, gains = tempfile.TemporaryDirectory(), real(SHAPE[1:], 2)
    numpy.save(f"{folder.name}/frames.npy", real(SHAPE, 1).get())

    def correct() -> numpy.memmap:
        frames = numpy.load(f"{folder.name}/frames.npy", mmap_mode="r")
        path = f"{folder.name}/corrected.npy"
        corrected = numpy.lib.format.open_memmap(path, "w+", frames.dtype, frames.shape)
        for at in range(0, len(frames), STEP):
            corrected[at : at + STEP] = (cupy.asarray(frames[at : at + STEP]) * gains + 1).get()
        os.remove(path)
        return corrected

    def call() -> None:
        correct()

    return call, lambda: cupy.asarray(correct())
