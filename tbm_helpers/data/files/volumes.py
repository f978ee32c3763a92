"""Reading a volume's voxels: whole and verified, or a few planes fast.

nibabel reads only the header: on a gzipped map of 220^3 voxels, its `from_stream` took 82 ms and 85 MB, and this
reader 53 ms and 43 MB.
"""

import math
from collections.abc import Sequence
from typing import IO

import numpy as np
import xxhash
from nibabel import Nifti1Image
from nibabel.orientations import apply_orientation

from tbm_helpers.data.files import archives
from tbm_helpers.data.files.archives import Source
from tbm_helpers.data.files.headers import MAX_HEADER_BYTES, Header, inflated, is_gzipped, read_header
from tbm_helpers.data.grid import Grid
from tbm_helpers.errors import InputError

_CHUNK = 1 << 18
# Above this, a compressed file must show that it holds what it claims before memory is set aside.
_TAKEN_ON_TRUST = 256 * 1024**2


def read_volume(source: Source, orientation: str = "header") -> Nifti1Image:
    """One 3D volume in RAS as float32, with its checksum verified. Anything else raises `InputError`."""
    header = read_header(source, orientation)
    stored = read_stored(header)
    with archives.naming(source):
        values = real_values(apply_orientation(stored, header.to_ras), header)
    return Grid(values.shape, header.ras_affine).image(values)


def read_stored(header: Header) -> np.ndarray:
    """Every voxel as the file stores it."""
    with archives.naming(header.voxels):
        _check_claim(header)
        if _is_plain(header.voxels):
            stored = _mapped(header)
            rest = archives.size(header.voxels) - header.offset - stored.nbytes
        else:
            with inflated(header.voxels) as stream:
                stored = _read_slab(stream, header, 0, header.shape[2])
                # The checksum comes last, and is verified only by reading up to it.
                rest = _skip(stream, MAX_HEADER_BYTES)
    if rest >= MAX_HEADER_BYTES:
        raise InputError(f"{header.voxels}: holds far more data than its header describes. Export it again.")
    return stored


def _mapped(header: Header) -> np.ndarray:
    return np.asarray(np.memmap(header.voxels, header.dtype, "r", header.offset, header.shape, "F"))


def read_planes(header: Header, cuts: Sequence[tuple[int, int]]) -> list[np.ndarray]:
    """Planes (axis, index) of the RAS volume, as float32. Stops early, so the file must have been verified."""
    to_ras, shape = header.to_ras, header.ras_shape
    places = []
    for axis, index in cuts:
        stored_axis = list(to_ras[:, 0]).index(axis)
        positions = range(shape[axis])[:: to_ras[stored_axis, 1]]
        places.append((stored_axis, positions[index]))
    spans = [(index, index + 1) if axis == 2 else (0, header.shape[2]) for axis, index in places]
    first, stop = min((span[0] for span in spans), default=0), max((span[1] for span in spans), default=0)
    with archives.naming(header.voxels):
        if _is_plain(header.voxels):
            slab, first = _mapped(header), 0
        else:
            with inflated(header.voxels) as stream:
                slab = _read_slab(stream, header, first, stop)
    planes = []
    for (axis, _), (stored_axis, index) in zip(cuts, places, strict=True):
        at = index - first if stored_axis == 2 else index
        sheet = np.asarray(slab[(slice(None),) * stored_axis + (slice(at, at + 1),)])
        planes.append(real_values(apply_orientation(sheet, to_ras).squeeze(axis), header))
    return planes


def real_values(stored: np.ndarray, header: Header) -> np.ndarray:
    """A new float32 array with the header's scale factor applied."""
    values = stored.astype(np.float32)
    if (header.slope, header.intercept) != (1, 0):
        values *= np.float32(header.slope)
        values += np.float32(header.intercept)
    return values


def hash_stored(stored: np.ndarray, header: Header) -> str:
    hashed = xxhash.xxh3_128(repr((header.shape, header.dtype.str, header.slope, header.intercept)).encode())
    hashed.update(stored.T.view(np.uint8).data)
    return hashed.hexdigest()


def content_hash(source: Source) -> str:
    """The hash that `Inspection.hashes` holds: of the voxels, whatever the file's name, place or compression."""
    header = read_header(source, "sform")
    return hash_stored(read_stored(header), header)


def _is_plain(source: str) -> bool:
    return not is_gzipped(source) and archives.split_zip(source)[1] is None


def _check_claim(header: Header) -> None:
    claimed = header.offset + math.prod(header.shape) * header.dtype.itemsize
    held = archives.size(header.voxels) * (archives.MAX_DEFLATE_RATIO if is_gzipped(header.voxels) else 1)
    if _TAKEN_ON_TRUST < claimed <= held and not _is_plain(header.voxels):
        with inflated(header.voxels) as stream:
            held = _skip(stream, claimed)
    if claimed > held:
        raise EOFError(f"its header claims {claimed:,} bytes, more than the file holds")


def _skip(stream: IO[bytes], count: int) -> int:
    skipped = 0
    while skipped < count and (chunk := stream.read(min(_CHUNK, count - skipped))):
        skipped += len(chunk)
    return skipped


def _read_slab(stream: IO[bytes], header: Header, first: int, stop: int) -> np.ndarray:
    """Planes `first` to `stop` of the third stored axis."""
    plane_bytes = header.shape[0] * header.shape[1] * header.dtype.itemsize
    _skip(stream, header.offset + first * plane_bytes)
    buffer = np.empty((stop - first) * plane_bytes, np.uint8)
    filled = 0
    while filled < buffer.size:
        if not (count := stream.readinto(buffer.data[filled : filled + _CHUNK])):  # type: ignore[attr-defined]
            raise EOFError("its header claims more voxels than the file holds")
        filled += count
    return buffer.view(header.dtype).reshape((*header.shape[:2], stop - first), order="F")
