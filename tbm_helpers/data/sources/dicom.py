"""DICOM as it leaves the scanner: finding each visit's T1 series, and converting it with dcm2niix.

Names and birth dates are read only to keep them out of what is written.
"""

import posixpath
import re
import shutil
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import nibabel as nib
from isal import igzip

from tbm_helpers.data.files import archives
from tbm_helpers.data.labels import names
from tbm_helpers.errors import InputError
from tbm_helpers.progress import progress
from tbm_helpers.reading import Reading
from tbm_helpers.storage import digest, read_json, write_json

# DICOM files end in .dcm, .ima, the digits of a UID, or nothing.
_NAME = re.compile(r"(^|/)(?!DICOMDIR$)([^./]+|[^/]+\.(dcm|dicom|ima|mr|dic|\d+))$", re.IGNORECASE)
_T1 = re.compile(r"t1(?!\d)|mp[_ -]?rage|mpr|spgr|bravo|tfl3d", re.IGNORECASE)
_NOT_T1 = re.compile(r"t2|flair|locali[sz]er|scout|survey|calib|map|(?<![a-z])(gad|gd|\+c)(?![a-z])", re.IGNORECASE)
_UNEVEN = re.compile(r"Missing images|Interslice distance varies", re.IGNORECASE)
DAMAGED = "a T1 series with missing or damaged files"
_MR_IMAGE = "1.2.840.10008.5.1.4.1.1.4"
_FEWEST_SLICES, _LONGEST_ECHO_MS = 30, 30
_VERSION = 2  # raise it when `Series` or its rules change, so that stored ones are not believed


@dataclass
class Series:
    folder: str  # with any name or birth date replaced
    patient: str  # the PatientID, likewise
    description: str
    uid: str  # digests of the series' UID and of the visit's
    visit: str
    day: str
    number: int
    derived: bool
    obstacle: str  # why it is no T1 scan
    slices: int
    files: list[int]  # places in the list of sources
    instances: list[int]

    @property
    def name(self) -> str:
        return posixpath.join(self.folder, f"series {self.number} {self.description}".strip())


def candidates(files: Mapping[str, str]) -> dict[str, str]:
    """The files that carry DICOM's mark. One file speaks for a folder's others, until their headers are read."""
    folders: dict[str, dict[str, str]] = defaultdict(dict)
    for name, source in files.items():
        if _NAME.search(name):
            folders[posixpath.dirname(name)][name] = source
    marked = (own for own in folders.values() if any(map(_is_marked, own.values())))
    return {name: source for own in marked for name, source in own.items()}


def _is_marked(source: str) -> bool:
    if not archives.exists(source):
        return False  # a dead link
    with archives.naming(source), archives.open_source(source) as stream:
        return stream.read(132)[128:] == b"DICM"


def convert(files: Mapping[str, str], reading: Reading) -> tuple[dict[str, str], dict[str, str], list[tuple[str, str]]]:
    """Each visit's T1 scan as NIfTI and its PatientID, both by a name for it, and the other series with a reason."""
    import dcm2niix

    sources, store = list(files.values()), archives.cache()
    stamps = [(source, archives.stamp(source)) for source in sources]
    index = store.keep("dicom-index", [_VERSION, list(files), stamps], partial(_write_index, files))
    chosen, left_out = _choose([Series(**fields) for fields in read_json(index / "series.json")], reading)
    volumes, patients = {}, {}
    for series in progress(chosen, doing="Converting DICOM", unit="scans"):
        file = f"ses-{series.day}_T1w.nii.gz" if series.day else "T1w.nii.gz"
        # The converted file's own path says whose it is, for messages and predictions.
        parts = [re.sub(r"[^\w-]+", "_", part)[:100] for part in (*series.folder.split("/"), series.patient)]
        telling = Path(*parts[:-1], f"{parts[-1]}_{file}".lstrip("_"))
        inputs = [dcm2niix.__version__, telling, [stamps[at] for at in series.files]]
        try:
            folder = store.keep("dicom", inputs, partial(_run_dcm2niix, [sources[at] for at in series.files], telling))
        except InputError:
            left_out.append((series.name, DAMAGED))
            continue
        name = posixpath.join(series.folder, f"dicom{series.uid}", file)
        volumes[name], patients[name] = str(folder / telling), series.patient
    return volumes, patients, left_out


def _write_index(files: Mapping[str, str], out: Path) -> None:
    import pydicom

    parts: dict[tuple[str, str], Series] = {}
    for at, (name, source) in enumerate(progress(files.items(), doing="Reading DICOM headers", unit="files")):
        # pydicom's warnings quote the values that it dislikes, which can be a name.
        with warnings.catch_warnings(action="ignore"), archives.naming(source), archives.open_source(source) as stream:
            try:
                header = pydicom.dcmread(stream, stop_before_pixels=True)
                if "Rows" not in header:
                    if header.file_meta.get("MediaStorageSOPClassUID", _MR_IMAGE) == _MR_IMAGE:
                        raise EOFError("its DICOM header is cut short")
                    continue  # a report or a viewer's settings
                place = posixpath.dirname(name), str(header.get("SeriesInstanceUID"))
                series = parts[place] = parts.get(place) or _describe(place[0], header)
                series.slices += int(header.get("NumberOfFrames") or 1)
                series.instances.append(int(header.get("InstanceNumber") or 0))
                series.files.append(at)
            except pydicom.errors.InvalidDicomError:
                continue
            except (ValueError, TypeError, NotImplementedError, pydicom.errors.BytesLengthException) as error:
                raise EOFError("its DICOM header can't be read") from error
    whole: dict[str, list[Series]] = defaultdict(list)
    for series in parts.values():
        # One series can be spread over folders; the same slices in another folder are a copy.
        rest = next((one for one in whole[series.uid] if set(one.instances).isdisjoint(series.instances)), None)
        if rest:
            rest.slices += series.slices
            rest.files += series.files
            rest.instances += series.instances
        else:
            whole[series.uid].append(series)
    write_json(out / "series.json", [vars(series) for copies in whole.values() for series in copies])


def _describe(folder: str, header: Any) -> Series:
    def text(*tags: str) -> str:
        return " ".join(str(header.get(tag) or "") for tag in tags).strip()

    hide = _hiding(text("PatientName"), text("PatientBirthDate"), text("PatientID"))
    return Series(
        folder=hide(folder),
        patient=hide(text("PatientID")),
        description=hide(text("SeriesDescription") or text("ProtocolName")),
        uid=digest(text("SeriesInstanceUID", "PatientID"))[:8],
        visit=digest(text("PatientID", "StudyInstanceUID", "StudyDate")),
        day=re.sub(r"\D", "", text("StudyDate") or text("SeriesDate")),
        number=int(header.get("SeriesNumber") or 0),
        derived="DERIVED" in text("ImageType"),
        obstacle=_obstacle(
            header, text("SeriesDescription", "ProtocolName"), text("ScanningSequence", "SequenceVariant")
        ),
        slices=0,
        files=[],
        instances=[],
    )


def _hiding(name: str, birth: str, patient: str) -> Callable[[str], str]:
    """A function that puts a pseudonym in place of this name or birth date."""
    # Research sites put the study's id, such as SUBJ01, where the name goes.
    is_id = re.search(r"\d", name) and (names.key(name) == names.key(patient) or not re.search(r"\w[\^ ]\w", name))
    private = [] if is_id else re.findall(r"[^\W\d_]{2,}", name)
    if re.fullmatch(r"\d{8}", birth):
        year, month, day = birth[:4], birth[4:6], birth[6:]
        private += [r"[\W_]?".join(order) for order in ((year, month, day), (day, month, year), (month, day, year))]
    whole_words = rf"(?<![^\W\d_])(?:{'|'.join(private) or '(?!)'})+(?![^\W\d_])"
    return partial(re.compile(whole_words, re.IGNORECASE).sub, "anon" + digest(name, birth, patient)[:8])


def _obstacle(header: Any, description: str, sequence: str) -> str:
    echo_ms = float(header.get("EchoTime") or 0)
    inverted = float(header.get("InversionTime") or 0) > 0 or "IR" in sequence or "MP" in sequence
    mprage = header.get("MRAcquisitionType") == "3D" and "GR" in sequence and inverted
    if header.get("Modality") != "MR" or _NOT_T1.search(description) or "EP" in sequence or echo_ms > _LONGEST_ECHO_MS:
        return "a DICOM series of another kind than T1"
    if str(header.get("ContrastBolusAgent") or "").casefold() not in ("", "no", "none"):
        return "a DICOM series with a contrast agent"
    if not (_T1.search(description) or mprage or header.get("AcquisitionContrast") == "T1"):
        return "a DICOM series whose description and sequence don't show it to be T1"
    return ""


def _choose(found: Sequence[Series], reading: Reading) -> tuple[list[Series], list[tuple[str, str]]]:
    """A visit's first T1 series. Thin slices go before thick ones, and original images before derived ones."""
    visits, chosen, left_out = defaultdict(list), [], []
    for series in found:
        if reason := series.obstacle or "a DICOM series with too few slices" * (series.slices < _FEWEST_SLICES):
            left_out.append((series.name, reason))
        else:
            visits[series.visit].append(series)
    for own in visits.values():
        preferred = reading.preferred([series.name for series in own])
        enough = max(series.slices for series in own) / 2
        ranks = [(one.name not in preferred, one.slices < enough, one.derived, one.number) for one in own]
        for series, rank in zip(own, ranks, strict=True):
            if rank == min(ranks):
                chosen.append(series)
            else:
                left_out.append((series.name, "another T1 series of the visit, whose first original one is taken"))
    return chosen, left_out


def _run_dcm2niix(sources: Sequence[str], file: Path, out: Path) -> None:
    import dcm2niix

    with tempfile.TemporaryDirectory() as scratch:
        for at, source in enumerate(sources):
            with archives.naming(source), archives.open_source(source) as stream:
                Path(scratch, f"{at}.dcm").write_bytes(stream.read())
        # No sidecar, no comment in the header, and none of the user's own defaults.
        options = ["-g", "i", "-b", "n", "-c", "", "-z", "n", "-f", "scan", "-o", scratch, scratch]
        done = dcm2niix.main(options, capture_output=True, text=True, errors="replace")
        # Of several echoes, the first has the most T1 contrast.
        made = sorted(path for path in Path(scratch).glob("*.nii") if not re.search(r"_ph|_real|_imag|_i\d", path.stem))
        if done.returncode or not made or _UNEVEN.search(done.stdout + done.stderr):
            raise InputError(DAMAGED)
        if len(sources) > 1 and all(len(sources) % length for length in nib.load(made[0]).shape[:3]):
            raise InputError(DAMAGED)  # dcm2niix passes over a damaged slice at either end
        (out / file).parent.mkdir(parents=True, exist_ok=True)
        with made[0].open("rb") as plain, igzip.open(out / file, "wb", compresslevel=1) as packed:
            shutil.copyfileobj(plain, packed)
