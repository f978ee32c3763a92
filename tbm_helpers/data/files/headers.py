"""What a volume's header claims, checked before any voxel is read."""

import io
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any

import nibabel as nib
import numpy as np
from isal import igzip
from nibabel.affines import voxel_sizes
from nibabel.freesurfer.mghformat import MGHError, MGHHeader
from nibabel.orientations import axcodes2ornt, inv_ornt_aff
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError
from scipy.io.matlab import MatReadError, loadmat

from tbm_helpers.data.files import archives
from tbm_helpers.data.files.archives import Source
from tbm_helpers.data.sources.conventions import stored_axes
from tbm_helpers.errors import InputError

MAX_VOXELS = 1024**3
MAX_HEADER_BYTES = 64 * 1024**2
READABLE = re.compile(r"\.((nii|hdr|img|mgh)(\.gz)?|mgz)$", re.IGNORECASE)
FOREIGN = re.compile(r"\.(mnc|head|brik|nrrd|nhdr|mha|mhd|par|rec|gii)(\.gz)?$", re.IGNORECASE)
_PAIR = re.compile(r"\.(hdr|img)(\.gz)?$", re.IGNORECASE)
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}


@dataclass(frozen=True, eq=False)
class Header:
    voxels: str  # the source that holds the voxels: the .img of a pair
    shape: tuple[int, int, int]  # as stored
    dtype: np.dtype
    offset: int
    slope: float
    intercept: float
    affine: np.ndarray  # of the stored axes
    oriented: bool  # False where the file does not say, and Analyze's convention (LAS) is assumed
    claims_mni: bool
    description: str = ""  # the free text of NIfTI and Analyze

    @cached_property
    def to_ras(self) -> np.ndarray:
        """A row per stored axis: the RAS axis that it becomes, and -1 if it runs backwards."""
        return nib.io_orientation(self.affine).astype(int)

    @property
    def ras_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[stored] for stored in np.argsort(self.to_ras[:, 0]))

    @property
    def ras_affine(self) -> np.ndarray:
        return self.affine @ inv_ornt_aff(self.to_ras, self.shape)


def is_gzipped(source: Source) -> bool:
    """Browsers unpack a download and keep its name, so the first bytes decide. Bare voxels can start with any."""
    if str(source).lower().endswith(".img"):
        return False
    with archives.open_source(source) as stream:
        return stream.read(2) == b"\x1f\x8b"


@contextmanager
def inflated(source: Source) -> Iterator[IO[bytes]]:
    with archives.open_source(source) as stream:
        if is_gzipped(source):
            with igzip.open(stream) as unzipped:
                yield unzipped
        else:
            yield stream


def parts(source: Source) -> dict[str, str]:
    """The files of a volume that exist: `hdr`, `img` and SPM's `mat`. One file is its own `hdr` and `img`."""
    text = str(source)
    if not (pair := _PAIR.search(text)):
        return {"hdr": text, "img": text}
    return {
        part: name
        for part in ("hdr", "img", "mat")
        for suffix in (f"{part}.gz", part.upper(), part)
        if archives.exists(name := f"{text[: pair.start()]}.{suffix}")
    }


def read_header(source: Source, orientation: str = "header") -> Header:
    with archives.naming(source):
        archives.size(source)
        if not READABLE.search(str(source)):
            raise InputError(
                f"{source}: not NIfTI, Analyze or MGZ. Convert it to NIfTI, for example with `nib-convert`."
            )
        files = parts(source)
        if "img" not in files:
            raise InputError(f"{source}: a header without its image. Put the .img file beside it.")
        if "hdr" not in files:
            raise InputError(f"{source}: an image without its header. Put the .hdr file beside it.")
        with inflated(files["hdr"]) as stream:
            block = stream.read(540)
        try:
            return _describe(source, _parse(source, block), files, orientation)
        except (HeaderDataError, WrapStructError, MGHError, MatReadError, KeyError, ValueError, OverflowError) as error:
            raise InputError(f"{source}: its header is damaged ({error}). Download or export it again.") from error


def _parse(source: Source, block: bytes) -> Any:
    if re.search(r"\.mg(z|h|h\.gz)$", str(source), re.IGNORECASE):
        return MGHHeader(block[:284])
    if nib.Nifti2Header.may_contain_header(block):
        return nib.Nifti2Header(block[:540])
    if nib.Nifti1Header.may_contain_header(block):
        return nib.Nifti1Header(block[:348])
    if _PAIR.search(str(source)):
        return nib.Spm2AnalyzeHeader(block[:348])
    raise InputError(f"{source}: no NIfTI header, so it is empty, damaged or something else. Download it again.")


def _describe(source: Source, header: Any, files: dict[str, str], orientation: str) -> Header:
    shape = _three_axes(source, header)
    dtype, offset = header.get_data_dtype(), header.get_data_offset()
    if dtype.kind not in "iuf":
        raise InputError(
            f"{source}: holds colours or complex numbers, not one real value per voxel. Pass the map itself."
        )
    if isinstance(header, nib.Nifti1Header) and files["hdr"] == files["img"]:
        offset = offset or header.single_vox_offset
    if not 0 <= offset <= MAX_HEADER_BYTES:
        raise ValueError(f"the voxels are said to start at byte {offset:,}")
    affine, oriented, claims_mni = _placement(source, header, files, orientation)
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise ValueError("its affine is singular")
    if orientation.isupper() and "".join(nib.aff2axcodes(affine)) != orientation:
        affine, claims_mni = _centred(shape, voxel_sizes(affine), orientation), False
    slope, intercept = header.get_slope_inter()
    oriented = oriented or orientation.isupper()
    text = "" if isinstance(header, MGHHeader) else header["descrip"].item().decode(errors="replace")
    return Header(
        files["img"], shape, dtype, offset, slope or 1.0, intercept or 0.0, affine, oriented, claims_mni, text
    )


def _three_axes(source: Source, header: Any) -> tuple[int, int, int]:
    shape = tuple(int(length) for length in header.get_data_shape())
    size = " x ".join(map(str, shape))
    intent = int(header["intent_code"]) if isinstance(header, nib.Nifti1Header) else 0
    if 3000 <= intent < 3100:
        raise InputError(f"{source}: a CIFTI file, not a volume. Pass 3D Jacobian maps.")
    if not shape or min(shape) < 1:
        raise ValueError(f"its size is {size or 'missing'}")
    if math.prod(shape) > MAX_VOXELS:
        raise InputError(f"{source}: claims {size} voxels, over the limit of 1024^3. Export it again, or resample it.")
    if shape[3:] in ((3,), (1, 3)):
        raise InputError(
            f"{source}: three values per voxel ({size}), so a warp or a 4D series and not a map. "
            "`tbm jacobian --warp FILE --out MAP` turns a warp into one."
        )
    if math.prod(shape[3:]) > 1:
        raise InputError(f"{source}: a 4D series ({size}), not one volume. Save one 3D file for each scan.")
    if len(shape) < 3 or min(shape[:3]) < 2:
        raise InputError(f"{source}: a single slice ({size}), not a volume. Pass the whole 3D map.")
    return shape[0], shape[1], shape[2]


def _placement(source: Source, header: Any, files: dict[str, str], orientation: str) -> tuple[np.ndarray, bool, bool]:
    """The affine, whether the file states it, and whether it says that it leads to MNI space."""
    if isinstance(header, MGHHeader):
        return header.get_affine().astype(float), True, False
    if not isinstance(header, nib.Nifti1Header):
        return *_analyze_placement(header, files), False
    # A quaternion that was rounded can be a little longer than 1.
    length = math.hypot(*(header[f"quatern_{part}"] for part in "bcd"))
    for part in "bcd" if 1 < length < 1.01 else "":
        header[f"quatern_{part}"] /= length
    if orientation == "sform" and header["sform_code"]:
        header["qform_code"] = 0
    forms = {name: getattr(header, f"get_{name}")() for name in ("sform", "qform") if header[f"{name}_code"]}
    if not forms:
        return header.get_base_affine(), False, False
    if orientation == "header" and len({np.linalg.det(affine) > 0 for affine in forms.values()}) > 1:
        codes = {name: "".join(map(str, nib.aff2axcodes(affine))) for name, affine in forms.items()}
        raise InputError(
            f"{source}: its sform ({codes['sform']}) and qform ({codes['qform']}) disagree on left and right. "
            "Say which is right with `-p orientation sform` or `-p orientation qform`."
        )
    chosen = orientation if orientation in forms else next(iter(forms))
    unit = _MM_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1.0)
    return np.diag([unit, unit, unit, 1]) @ forms[chosen], True, int(header[f"{chosen}_code"]) == 4


def _analyze_placement(header: Any, files: dict[str, str]) -> tuple[np.ndarray, bool]:
    """SPM's .mat settles left and right only with `mat`: its older `M` leaves the flip to a setting."""
    if "mat" not in files and (axes := stored_axes(files["hdr"])):
        return _centred(header.get_data_shape()[:3], header.get_zooms()[:3], axes), True
    matrix = archives.read_bytes(files["mat"], 1) if "mat" in files else b""
    contents = {"header": header.binaryblock, "image": b"", "mat": matrix}
    holders = {part: nib.FileHolder(fileobj=io.BytesIO(content)) for part, content in contents.items()}
    affine = nib.Spm2AnalyzeImage.from_file_map(holders).affine
    return affine, bool(matrix) and "mat" in loadmat(io.BytesIO(matrix))


def _centred(shape: tuple[int, ...], voxel_mm: np.ndarray, codes: str) -> np.ndarray:
    affine = np.diag([0.0, 0, 0, 1])
    for stored, (axis, sign) in enumerate(axcodes2ornt(codes)):
        affine[int(axis), stored] = sign * voxel_mm[stored]
    affine[:3, 3] = -affine[:3, :3] @ (np.array(shape) - 1) / 2
    return affine
