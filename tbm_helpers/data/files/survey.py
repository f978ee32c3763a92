"""One pass over each file that verifies it and keeps the few numbers that the checks need."""

import math
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.affines import voxel_sizes
from nibabel.orientations import apply_orientation
from scipy import ndimage

from tbm_helpers.data.files import archives
from tbm_helpers.data.files.archives import READERS, Source
from tbm_helpers.data.files.headers import Header, parts, read_header
from tbm_helpers.data.files.volumes import hash_stored, read_stored, real_values
from tbm_helpers.data.likeness import sketch
from tbm_helpers.errors import InputError
from tbm_helpers.progress import progress

Memo = dict[str, Any]
# Raise it when `Survey` changes, so that stored memos are not believed.
_VERSION = 3
_SAMPLED_VOXELS = 100_000
# What our own files' headers say: a mark that goes wherever the file is copied.
SIMULATED, ON_TEMPLATE = "simulated", "tbm template "


@dataclass(frozen=True)
class Survey:
    hash: str
    stamp: list[int]  # size and modification time of the file that holds the voxels
    shape: list[int]  # in RAS
    affine: list[list[float]]  # in RAS
    axes: str  # where the stored axes point, such as "LAS"
    oriented: bool
    claims_mni: bool
    simulated: bool
    template: str | None  # the key of the template that `tbm jacobian` made it on
    background: float | None  # the constant that fills the space around the brain
    coverage: float  # the share of the grid that is not background
    percentiles: list[float]  # 1, 25, 50, 75 and 99, inside the brain
    negative: float  # the share of the brain below 0
    levels: int  # how many different values some 2,000 voxels of the brain take
    sketch: str  # see `likeness.sketch`


def survey_file(source: Source, orientation: str = "header") -> Survey:
    header = read_header(source, orientation)
    return describe(header, read_stored(header))


def describe(header: Header, stored: np.ndarray) -> Survey:
    volume, affine = apply_orientation(stored, header.to_ras), header.ras_affine
    step = math.ceil((volume.size / _SAMPLED_VOXELS) ** (1 / 3))
    sample = real_values(volume[::step, ::step, ::step], header)
    background = _background(volume, header)
    inside = np.isfinite(sample) & (sample != background)
    # The rim of a resampled map is a blend of brain and background.
    core = ndimage.binary_erosion(inside, border_value=1)
    values = sample[core if core.sum() > inside.sum() / 4 else inside] if inside.any() else np.zeros(1)
    return Survey(
        hash=hash_stored(stored, header),
        stamp=list(archives.stamp(header.voxels)[:2]),
        shape=list(header.ras_shape),
        affine=affine.tolist(),
        axes="".join(nib.aff2axcodes(header.affine)),
        oriented=header.oriented,
        claims_mni=header.claims_mni,
        simulated=header.description.startswith(SIMULATED),
        template=named[0] if (named := re.findall(f"^{ON_TEMPLATE}([0-9a-f]{{16}})", header.description)) else None,
        background=background,
        coverage=float(inside.mean()),
        percentiles=np.percentile(values, [1, 25, 50, 75, 99]).tolist(),
        negative=float((values < 0).mean()),
        levels=len(np.unique(values[:: 1 + len(values) // 2000])),
        sketch=sketch(sample, inside, step * voxel_sizes(affine)),
    )


def _background(volume: np.ndarray, header: Header) -> float | None:
    """The value along most of the grid's twelve edges, if it is one that tools fill with."""
    ends = [[0, -1] for _ in range(2)]
    edges = [np.moveaxis(volume, axis, 2)[np.ix_(*ends)].ravel() for axis in range(3)]
    values, counts = np.unique(real_values(np.concatenate(edges), header), return_counts=True)
    value = float(values[counts.argmax()])
    # A scale factor can move a constant by up to a step.
    step = abs(header.slope) if header.dtype.kind != "f" and header.slope != 1 else 0
    usual = value < -4 or any(abs(value - fill) <= step + 1e-6 for fill in (0, 1, 100, 1000))
    return value if usual and math.isfinite(value) and counts.max() > counts.sum() / 2 else None


def survey_files(files: Sequence[str], orientation: str, memo: Memo) -> tuple[dict[str, Survey], list[str]]:
    """The survey of each sound file, and a message for each other one. Unchanged files come from `memo`."""

    def recall(source: str) -> Survey | str:
        try:
            with archives.naming(source):
                key = [_VERSION, orientation, *(n for part in parts(source).values() for n in archives.stamp(part))]
            if memo.get(source, {}).get("key") != key:
                memo[source] = {"key": key, "survey": vars(survey_file(source, orientation))}
            return Survey(**memo[source]["survey"])
        except InputError as error:
            return str(error)

    pool = ThreadPoolExecutor(READERS)
    try:
        surveyed = progress(pool.map(recall, files), doing="Checking", unit="files", total=len(files))
        results = dict(zip(files, surveyed, strict=True))
    finally:
        pool.shutdown(cancel_futures=True)
    sound = {source: result for source, result in results.items() if isinstance(result, Survey)}
    return sound, [result for result in results.values() if isinstance(result, str)]
