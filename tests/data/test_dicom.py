"""DICOM that is written here from simulated volumes, with an invented patient."""

import gzip
import re
import shutil
import subprocess
import zipfile

import dcm2niix
import numpy as np
import pydicom
import pytest
from cohort_files import t1, write_folder, write_rows, write_zip
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage, generate_uid

from tbm_helpers.data.files.layouts import find_layout
from tbm_helpers.data.files.volumes import read_volume
from tbm_helpers.data.loading import inspect_cohort
from tbm_helpers.errors import InputError
from tbm_helpers.morphometry.registration.scans import scans_from_paths
from tbm_helpers.reading import Reading

MPRAGE = {"ScanningSequence": ["GR", "IR"], "MRAcquisitionType": "3D", "EchoTime": 3, "InversionTime": 900}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TBM_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def head(seed):
    """In RAS: fluid, grey and white matter."""
    rng = np.random.default_rng(seed)
    return (rng.choice([300, 850, 1250], (8, 10, 32), p=[0.1, 0.5, 0.4]) * rng.normal(1, 0.04, (8, 10, 32))).astype(
        "u2"
    )


def write_series(folder, volume, patient="H1", number=2, description="MPRAGE", day="20310214", **tags):
    folder.mkdir(parents=True, exist_ok=True)
    header = pydicom.Dataset()
    header.file_meta = pydicom.dataset.FileMetaDataset()
    header.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    header.set_pixel_data(volume[..., 0].T.copy(), "MONOCHROME2", 16)
    header.update(
        {"SOPClassUID": MRImageStorage, "Modality": "MR", "ImageType": ["ORIGINAL", "PRIMARY"], "PatientID": patient}
        | {"PatientName": "Quexby^Zorimel", "PatientBirthDate": "19470923", "ImageComments": "Zorimel Quexby"}
        | {"StudyDate": day, "StudyTime": "101500", "StudyInstanceUID": generate_uid(entropy_srcs=[patient, day])}
        | {"SeriesInstanceUID": generate_uid(), "SeriesNumber": number, "SeriesDescription": description}
        | {"ImageOrientationPatient": [-1, 0, 0, 0, -1, 0], "PixelSpacing": [2, 2], "SliceThickness": 2}
        | tags
    )
    for z in range(volume.shape[2]):
        header.update(
            {"SOPInstanceUID": generate_uid(), "InstanceNumber": z + 1, "ImagePositionPatient": [0, 0, 2 * z]}
        )
        header.PixelData = volume[..., z].T.tobytes()
        header.save_as(folder / f"IM{number}_{patient[-2:]}_{day}_{z}", enforce_file_format=True)


def only_scan(*paths, **parameters):
    (path,) = scans_from_paths(paths, reading=Reading(**parameters)).path
    return np.asarray(read_volume(path).dataobj)


def test_a_visits_first_original_t1_is_picked_from_its_series(tmp_path):
    visit = tmp_path / "visit"
    write_series(visit, head(1)[..., :3], number=1, description="T1 survey")
    write_series(visit, head(2), number=2, description="t2_space", EchoTime=400)
    write_series(visit, head(3), number=3, description="t1 reformat", ImageType=["DERIVED", "SECONDARY"])
    write_series(visit, head(4), number=4, description="T1 sag", ContrastBolusAgent="gadobutrol")
    write_series(visit, head(5), number=5, description="Sagittal 3D", **MPRAGE)
    write_series(visit, head(6), number=6, description="MPRAGE repeat")
    np.testing.assert_array_equal(only_scan(visit), head(5))
    np.testing.assert_array_equal(only_scan(visit, prefer="repeat"), head(6))


def test_a_converted_scan_says_whose_it_is_and_stays_in_the_cache(tmp_path, cache):
    write_series(tmp_path / "scan", head(0), "../H1")
    write_zip(tmp_path / "a.zip", {f"P7/../{path.name}": path.read_bytes() for path in (tmp_path / "scan").iterdir()})
    (path,) = find_layout(tmp_path / "a.zip").volumes.values()
    assert re.fullmatch(rf"{cache}/dicom/\w+/P7/_/H1_ses-20310214_T1w\.nii\.gz", path)


def test_a_visit_with_no_t1_gives_no_scan(tmp_path):
    write_series(tmp_path / "visit", head(0), description="Axial")
    with pytest.raises(InputError, match=r"no T1 scans.*series 2 Axial.*don't show it to be T1"):
        scans_from_paths([tmp_path / "visit"])


def test_a_series_that_is_spread_over_folders_is_read_whole(tmp_path):
    write_series(tmp_path / "scan" / "a", head(0))
    (tmp_path / "scan" / "b").mkdir()
    for path in sorted((tmp_path / "scan" / "a").iterdir())[::2]:
        shutil.move(path, tmp_path / "scan" / "b")
    np.testing.assert_array_equal(only_scan(tmp_path / "scan"), head(0))


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(path.read_bytes()[:-50])])
def test_a_series_with_a_missing_or_cut_slice_is_refused(tmp_path, damage):
    write_series(tmp_path / "scan", head(0))
    damage(next((tmp_path / "scan").glob("*_15")))
    with pytest.raises(InputError, match="missing or damaged"):
        scans_from_paths([tmp_path / "scan"])


@pytest.mark.parametrize("kept", [400, -50])
def test_a_cut_slice_at_the_end_of_a_series_is_refused_too(tmp_path, kept):
    write_series(tmp_path / "scan", head(0))
    first = next((tmp_path / "scan").glob("*_0"))
    first.write_bytes(first.read_bytes()[:kept])
    with pytest.raises(InputError, match="damaged"):
        scans_from_paths([tmp_path / "scan"])


LAYOUTS = {
    "folders named by id": lambda person, day: (f"{person}/{day}", "anonymous"),
    "folders named by patient": lambda person, day: ("Quexby_Zorimel_19470923/ZorimelQuexby", person),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_zipped_cohort_gives_each_first_visit_and_no_name_or_birth_date_is_written(tmp_path, cache, layout):
    people = [f"H{n:02}" for n in range(10)]
    for seed, (person, day) in enumerate([*((person, "20310214") for person in people), (people[0], "20320101")]):
        folder, patient = LAYOUTS[layout](person, day)
        write_series(tmp_path / "export" / folder, head(seed), patient, day=day)
    write_series(tmp_path / "export" / folder, head(20), patient, 3, "T2 Quexby")
    table = write_rows(tmp_path / "t.csv", "id,diagnosis", zip(people, ["CN", "AD"] * 5, strict=True))
    found = inspect_cohort(shutil.make_archive(tmp_path / "export", "zip", tmp_path / "export"), table)
    assert (found.problems, list(found.scans.participant_id)) == ((), people)
    assert found.to_json()["files"] == {"found": 12, "used": 10, "left_out": 2}
    for seed, path in enumerate(found.scans.path):
        np.testing.assert_array_equal(read_volume(path).dataobj, head(seed))
    written = [found.report(), str(found.to_json()), found.scans.to_csv(), *map(str, cache.rglob("*"))]
    written += [str(gzip.decompress(path.read_bytes())) for path in cache.rglob("*.gz")]
    written += [path.read_text() for path in cache.rglob("*.json")]
    assert [word for word in ("quexby", "zorimel", "19470923") if word in " ".join(written).casefold()] == []


def test_a_real_head_in_a_zip_is_the_volume_that_dcm2niix_gives(real_data, tmp_path):
    zipfile.ZipFile(real_data / "dicom-t1.zip").extractall(tmp_path / "plain")
    subprocess.run([dcm2niix.bin, "-z", "n", "-f", "t1", "-o", tmp_path, tmp_path / "plain"], check=True)
    (path,) = scans_from_paths([real_data / "dicom-t1.zip"]).path
    ours, theirs = read_volume(path), read_volume(tmp_path / "t1.nii")
    np.testing.assert_array_equal(ours.dataobj, theirs.dataobj)
    np.testing.assert_array_equal(ours.affine, theirs.affine)


def test_a_folder_and_a_header_that_name_different_people_stop_the_run(tmp_path):
    for seed, (folder, patient) in enumerate([("H01", "H02"), ("H03", "H03")]):
        write_series(tmp_path / "export" / folder, head(seed), patient)
    table = write_rows(tmp_path / "t.csv", "id,diagnosis", [(f"H0{n}", "CN") for n in (1, 2, 3)])
    assert "holds the ids H01 and H02" in inspect_cohort(tmp_path / "export", table).problems[0]


@pytest.mark.parametrize(("patient", "people"), [("H1", ["H1", "H1"]), ("anonymous", ["a", "b"])])
def test_without_a_table_the_patient_id_names_the_person_unless_it_was_wiped(tmp_path, patient, people):
    for seed, folder in enumerate("ab"):
        write_series(tmp_path / "export" / folder, head(seed), patient, day=f"203{seed}0214")
    for paths in ([tmp_path / "export"], sorted((tmp_path / "export").iterdir())):
        assert list(scans_from_paths(paths).participant_id) == people


def test_scans_that_were_converted_already_go_before_their_dicom(tmp_path):
    write_folder(tmp_path / "study", t1, "{0}/ses-1/{0}_T1w.nii")
    for day in ("20310214", "20320101"):
        write_series(tmp_path / "study" / "dicom" / "sub-1" / day, head(0), day=day)
    found = inspect_cohort(tmp_path / "study")
    assert not found.problems and found.scans.path[0].endswith("ses-1/sub-1_T1w.nii")
