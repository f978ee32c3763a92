"""The only module that calls greedy, the registration library. Its results are given in RAS millimetres."""

import ctypes
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from nibabel import Nifti1Image

from tbm_helpers.morphometry.registration.fields import values

_LPS = np.array([-1, -1, 1], np.float32)


def affine(fixed: Nifti1Image, moving: Nifti1Image, iterations: str) -> np.ndarray:
    """The matrix that takes a world point of `fixed` to its match in `moving`. They must be roughly aligned."""
    options = f"-a -dof 12 -ia-identity -m NCC 2x2x2 -n {iterations}"
    return np.array(_greedy(options, fixed=_itk(fixed), moving=_itk(moving)))


def deform(fixed: Nifti1Image, moving: np.ndarray, mask: np.ndarray, options: str) -> Nifti1Image:
    """The field from `fixed` to `moving`, on their shared grid, driven only by the voxels in `mask`."""
    import SimpleITK

    person, used = (_itk(Nifti1Image(array.astype(np.float32), fixed.affine)) for array in (moving, mask))
    # Plain NCC would still see what is masked out, in the windows of its neighbours.
    # By default greedy rounds the field to a tenth of a voxel, which would put steps in the Jacobian.
    field = _greedy(f"{options} -m WNCC 2x2x2 -gm mask -wp 0", fixed=_itk(fixed), moving=person, mask=used)
    return Nifti1Image(SimpleITK.GetArrayFromImage(field) * _LPS, fixed.affine)


def _greedy(options: str, **inputs: Any) -> Any:
    from picsl_greedy import GreedyFloat3D

    greedy, log = GreedyFloat3D(), io.StringIO()
    # One thread and a fixed seed give the same answer every time; scans run side by side instead.
    command = f"-threads 1 -seed 1 -V 0 -i fixed moving {options} -o result"
    with _silenced():
        greedy.execute(command, out=log, err=log, result=None, **inputs)
    return greedy["result"]


def _itk(image: Nifti1Image) -> Any:
    import SimpleITK

    # ITK numbers an array's axes backwards. Reversing the direction's columns saves transposing the voxels.
    lps = image.affine[:3] * _LPS[:, None]
    axes = lps[:, 2::-1]
    spacing = np.linalg.norm(axes, axis=0)
    converted = SimpleITK.GetImageFromArray(np.ascontiguousarray(values(image)))
    converted.SetSpacing(spacing.tolist())
    converted.SetOrigin(lps[:, 3].tolist())
    converted.SetDirection((axes / spacing).ravel().tolist())
    return converted


@contextmanager
def _silenced() -> Iterator[None]:
    """greedy's optimiser reports convergence as "LINE SEARCH FAILED", from C, past Python's streams."""
    original = os.dup(1)
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
    try:
        yield
    finally:
        ctypes.CDLL("ucrtbase" if os.name == "nt" else None).fflush(None)
        os.dup2(original, 1)
        os.close(original)
