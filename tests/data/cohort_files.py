"""One small simulated cohort, and the many ways in which people store such a thing."""

import io
import zipfile

import nibabel as nib
import numpy as np
from nibabel.orientations import axcodes2ornt, ornt_transform

SHAPE = (12, 14, 10)
AFFINE = np.array([[2.0, 0, 0, -11], [0, 3, 0, -37], [0, 0, 4, -20], [0, 0, 0, 1]])
DIAGNOSES = ["CN"] * 5 + ["MCI"] * 5 + ["AD"] * 5
IDS = [f"sub-{number}" for number in range(1, 16)]
PTIDS = [f"999_S_{9001 + number}" for number in range(15)]
PRODUCT = "TBM_Jacobian_Maps_[MDT_-_Screening]"
BRAIN = np.zeros(SHAPE, bool)
BRAIN[1:-2, 2:-1, 1:-1] = True


def log_map(seed):
    return np.where(BRAIN, np.random.default_rng(seed).normal(0, 0.25, SHAPE), 0)


def image(values, axes="RAS", dtype=np.float32):
    upright = nib.Nifti1Image(np.asarray(values).astype(dtype), AFFINE)
    return upright.as_reoriented(ornt_transform(axcodes2ornt("RAS"), axcodes2ornt(axes)))


def plain(seed, axes="RAS"):
    return image(np.exp(log_map(seed)), axes)


def t1(seed):
    """Fluid, grey and white matter."""
    rng = np.random.default_rng(seed)
    return image(BRAIN * rng.choice([300, 850, 1250], SHAPE, p=[0.1, 0.5, 0.4]) * rng.normal(1, 0.04, SHAPE))


def save(volume, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    volume.to_filename(path)
    return path


def write_rows(path, header, rows, separator=None):
    separator = separator or ("\t" if path.suffix == ".tsv" else ",")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(separator.join(map(str, row)) + "\n" for row in [header.split(","), *rows]), "utf-8")
    return path


def write_folder(folder, make=plain, name="{}_jacobian.nii.gz", ids=IDS, diagnoses=DIAGNOSES):
    for seed, identifier in enumerate(ids):
        save(make(seed), folder / name.format(identifier, diagnoses[seed]))
    write_rows(folder / "participants.tsv", "participant_id,diagnosis", zip(ids, diagnoses, strict=True))
    return folder


def adni_name(ptid, number, day="2006-03-14"):
    file = f"ADNI_{ptid}_MR_{PRODUCT}_Br_20070101000000000_S{number}_I{7000 + number}.nii"
    return f"ADNI/{ptid}/{PRODUCT}/{day}_09_30_00.0/S{number}/{file}"


def adni_files():
    return {adni_name(ptid, seed): plain(seed, "LAS").to_bytes() for seed, ptid in enumerate(PTIDS)}


def write_zip(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def write_collection(path, extra=()):
    rows = [(f"I{7000 + at}", ptid, DIAGNOSES[at], "F", 70, "sc", "3/14/2006") for at, ptid in enumerate(PTIDS)]
    quoted = [[f'"{cell}"' for cell in row] for row in [*rows, *extra]]
    return write_rows(path, "Image Data ID,Subject,Group,Sex,Age,Visit,Acq Date", quoted)


def claiming(shape):
    """A small NIfTI file whose header claims `shape`."""
    content = plain(0).to_bytes()
    header = nib.Nifti1Header.from_fileobj(io.BytesIO(content))
    header.set_data_shape(shape)
    return header.binaryblock + content[348:]


def assert_is_the_cohort(cohort, tolerance=1e-5):
    """The labels, the grid and the values that were simulated, read whole and by plane."""
    assert list(cohort.scans.diagnosis) == DIAGNOSES
    np.testing.assert_allclose(cohort.grid.affine, AFFINE, atol=1e-4)
    cuts = [(0, 3), (1, 9), (2, 2), (2, 6)]
    for row in range(len(DIAGNOSES)):
        np.testing.assert_allclose(cohort.read(row).dataobj, log_map(row), atol=tolerance)
        for chosen in (cuts, cuts[2:]):
            for (axis, index), plane in zip(chosen, cohort.planes(row, chosen), strict=True):
                np.testing.assert_allclose(plane, log_map(row).take(index, axis), atol=tolerance)
