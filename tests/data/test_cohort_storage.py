"""One cohort, stored in every layout, format and scale, is the same cohort."""

import json
import pickle
import shutil

import nibabel as nib
import numpy as np
import pytest
from cohort_files import (
    AFFINE,
    BRAIN,
    DIAGNOSES,
    IDS,
    PTIDS,
    SHAPE,
    adni_files,
    assert_is_the_cohort,
    image,
    log_map,
    plain,
    save,
    write_collection,
    write_folder,
    write_rows,
    write_zip,
)

from tbm_helpers.data.files import survey
from tbm_helpers.data.files.volumes import content_hash
from tbm_helpers.data.loading import inspect_cohort, load_cohort, read_map
from tbm_helpers.errors import InputError
from tbm_helpers.reading import Reading


def adni_zip(root):
    return write_zip(root / "download.zip", adni_files()), write_collection(root / "collection.csv")


def adni_folder(root):
    shutil.unpack_archive(adni_zip(root)[0], root)
    return root, None


def adni_zips(root):
    files = list(adni_files().items())
    write_zip(root / "TBM.zip", dict(files[:7]))
    write_zip(root / "TBM_1.zip", dict(files[7:]))
    return root, write_collection(root / "collection.csv")


def bids(root):
    name = "derivatives/ants/{0}/ses-1/anat/{0}_ses-1_desc-jacobian_map.nii.gz"
    write_folder(root, name=name)
    for seed, identifier in enumerate(IDS):
        save(plain(seed + 50), root / name.replace("ses-1", "ses-2").format(identifier))
        save(plain(seed + 100), root / identifier / "anat" / f"{identifier}_T1w.nii.gz")
    return root, None


def bids_derivative(root):
    return bids(root)[0] / "derivatives" / "ants", None


def with_companions(root):
    write_folder(root, name="{}LogJacobian.nii", make=lambda seed: image(log_map(seed)))
    for name in ("sub-1_mask.nii", "sub-1_labels.nii", "sub-1_1Warp.nii.gz", "._sub-1.nii", "derived/sub-1.nii"):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_bytes(b"never opened")
    return root, None


def by_diagnosis(root):
    for seed, group in enumerate(DIAGNOSES):
        folder = {"CN": "Controls", "MCI": "mci", "AD": "AD"}[group]
        save(plain(seed), root / folder / "maps" / f"wj_p{seed + 1}.nii")
        save(plain(seed + 50), root / folder / "maps" / f"wj_p{seed + 1}_rescan.nii")
    return root, None


def path_column(root):
    rows = [(IDS[seed], DIAGNOSES[seed], f"maps/{99 - seed}.nii") for seed in range(15)]
    for seed, row in enumerate(rows):
        save(plain(seed), root / row[2])
    return write_rows(root / "list.csv", "subject,group,path", rows), None


def zipped_cohort(root):
    write_folder(root / "cohort")
    return shutil.make_archive(root / "maps", "zip", root, "cohort"), None


@pytest.mark.parametrize(
    "layout",
    [
        adni_zip,
        adni_folder,
        adni_zips,
        bids,
        bids_derivative,
        with_companions,
        by_diagnosis,
        path_column,
        zipped_cohort,
    ],
)
def test_every_layout_gives_the_same_cohort(tmp_path, layout):
    assert_is_the_cohort(load_cohort(*layout(tmp_path)))


def converted(kind, dtype="f4", axes="LAS", extra_axes=(), byte_order="<"):
    def make(seed):
        source = plain(seed, axes)
        header = kind.header_class() if kind is nib.MGHImage else kind.header_class(endianness=byte_order)
        header.set_data_dtype(np.dtype(dtype))
        return kind(source.get_fdata().reshape(source.shape + extra_axes).astype("f4"), source.affine, header)

    return make


@pytest.mark.parametrize(
    ("suffix", "make"),
    [
        (".nii", converted(nib.Nifti1Image, "f8", "PIL", byte_order=">")),
        (".nii.gz", converted(nib.Nifti1Image, "i2", "SRA")),
        (".nii.gz", converted(nib.Nifti1Image, extra_axes=(1,))),
        (".nii.gz", converted(nib.Nifti2Image, axes="AIR")),
        (".hdr", converted(nib.Nifti1Pair)),
        (".img.gz", converted(nib.Nifti2Pair)),
        (".hdr", converted(nib.Spm2AnalyzeImage, axes="RPS", byte_order=">")),
        (".mgz", converted(nib.MGHImage, axes="LIA")),
    ],
)
def test_every_format_gives_the_same_cohort(tmp_path, suffix, make):
    assert_is_the_cohort(load_cohort(write_folder(tmp_path, make, "{}" + suffix)), 1e-4)


def test_analyze_is_read_as_radiological_and_says_so_until_told_otherwise(tmp_path):
    write_folder(tmp_path, converted(nib.AnalyzeImage), "{}.hdr")
    assumed, told = load_cohort(tmp_path), load_cohort(tmp_path, reading=Reading(orientation="ras"))
    np.testing.assert_allclose(assumed.read(0).dataobj, log_map(0), atol=1e-5)
    np.testing.assert_allclose(told.read(0).dataobj, log_map(0)[::-1], atol=1e-5)
    assert "left and right are unverified" in assumed.notes[0]
    assert not told.notes


SCALES = {
    "plain": np.exp,
    "log": lambda values: values,
    "percent": lambda values: 100 * np.expm1(values),
    "x100": lambda values: 100 * np.exp(values),
    "x1000": lambda values: 1000 * np.exp(values),
}


@pytest.mark.parametrize("background", [0, 1, np.nan, "no change"])
@pytest.mark.parametrize("scale", SCALES)
def test_every_scale_and_background_gives_the_same_cohort(tmp_path, scale, background):
    fill = SCALES[scale](0.0) if background == "no change" else background
    write_folder(tmp_path, lambda seed: image(np.where(BRAIN, SCALES[scale](log_map(seed)), fill)), "{}.nii")
    cohort = load_cohort(tmp_path)
    assert cohort.scale == scale
    assert_is_the_cohort(cohort)
    np.testing.assert_array_equal(cohort.mask, BRAIN)
    np.testing.assert_array_equal(read_map(tmp_path / "sub-1.nii").dataobj, cohort.read(0).dataobj)


def test_values_that_could_be_logs_or_percent_need_the_parameter(tmp_path):
    write_folder(tmp_path, lambda seed: image(5 * log_map(seed)))
    with pytest.raises(InputError, match=r"-p scale NAME.*log.*percent"):
        load_cohort(tmp_path)
    cohort = load_cohort(tmp_path, reading=Reading(scale="percent"))
    np.testing.assert_allclose(cohort.read(0).dataobj, np.log1p(log_map(0) / 20), atol=1e-6)


def test_a_stated_scale_that_the_values_contradict_is_refused(tmp_path):
    with pytest.raises(InputError, match="-p scale plain"):
        load_cohort(write_folder(tmp_path), reading=Reading(scale="log"))


def test_the_fingerprint_follows_voxels_and_labels_but_not_the_place(tmp_path):
    first = inspect_cohort(write_folder(tmp_path / "a"))
    assert inspect_cohort(write_folder(tmp_path / "b")).fingerprint == first.fingerprint
    assert first.hashes["sub-2"] == content_hash(tmp_path / "b" / "sub-2_jacobian.nii.gz")
    save(plain(99), tmp_path / "b" / "sub-2_jacobian.nii.gz")
    relabelled = write_folder(tmp_path / "c", diagnoses=DIAGNOSES[::-1])
    assert len({inspect_cohort(folder).fingerprint for folder in (tmp_path / "a", tmp_path / "b", relabelled)}) == 3


def test_the_memo_spares_every_file_but_a_changed_one(tmp_path, monkeypatch):
    memo, opened, survey_file = {}, [], survey.survey_file
    cohort = inspect_cohort(write_folder(tmp_path), memo=memo).cohort()
    changed = save(plain(99), tmp_path / "sub-2_jacobian.nii.gz")
    monkeypatch.setattr(survey, "survey_file", lambda *given: opened.append(given[0]) or survey_file(*given))
    assert inspect_cohort(tmp_path, memo=json.loads(json.dumps(memo))).fingerprint != cohort.fingerprint
    assert opened == [str(changed)]
    with pytest.raises(InputError, match="changed since"):
        cohort.planes(1, [(2, 3)])


def test_a_cohort_in_a_zip_can_be_sent_to_a_worker_and_knows_its_sites(tmp_path):
    cohort = pickle.loads(pickle.dumps(load_cohort(*adni_zip(tmp_path))))
    assert_is_the_cohort(cohort)
    assert (list(cohort.scans.participant_id), set(cohort.scans.site)) == (PTIDS, {"999"})
    assert cohort.origin == "ADNI data"


def test_a_stored_index_is_found_on_the_ras_grid(tmp_path):
    cohort = load_cohort(write_folder(tmp_path, lambda seed: plain(seed, "SLP")))
    assert cohort.stored_cut(2, 3) == (1, SHAPE[1] - 1 - 3)
    stored = np.log(plain(0, "SLP").get_fdata()[:, :, 3])
    np.testing.assert_allclose(cohort.planes(0, [cohort.stored_cut(2, 3)])[0], stored.T[::-1], atol=1e-6)


@pytest.mark.parametrize(
    ("code", "shift", "space"), [("mni", 0, "mni"), ("aligned", 0, "unknown"), ("mni", 90, "unknown")]
)
def test_the_atlas_is_used_only_where_the_header_says_mni_and_the_grid_lies_there(tmp_path, code, shift, space):
    def make(seed):
        volume = plain(seed)
        volume.set_sform(AFFINE + np.outer([shift, 0, 0, 0], [0, 0, 0, 1]), code)
        return volume

    cohort = load_cohort(write_folder(tmp_path, make))
    assert cohort.grid.space == space
    assert (cohort.atlas is not None) == (space == "mni")


def test_a_given_template_is_the_anatomy_unless_it_lies_elsewhere(tmp_path):
    template = save(plain(40, "LPI"), tmp_path / "template.nii")
    cohort = load_cohort(write_folder(tmp_path / "maps"), reading=Reading(anatomy=str(template)))
    np.testing.assert_allclose(cohort.anatomy.dataobj, np.exp(log_map(40)), 1e-6)
    save(nib.Nifti1Image(plain(40).dataobj, np.eye(4)), template)
    with pytest.raises(InputError, match="elsewhere"):
        load_cohort(tmp_path / "maps", reading=Reading(anatomy=str(template)))


def test_oasis_vbm_is_read_from_nilearns_folder_as_grey_matter(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("NILEARN_DATA", str(tmp_path))
    monkeypatch.setattr("requests.Session.send", lambda *_, **__: pytest.fail("nothing may be downloaded"))
    root, rows = tmp_path / "oasis1", []
    for number in range(1, 458):
        scan = f"OAS1_{number:04d}_MR1"
        (root / scan).mkdir(parents=True)
        (root / scan / f"mwrc2{scan}_mpr_anon_fslswapdim_bet.nii.gz").touch()
        grey = root / scan / f"mwrc1{scan}_mpr_anon_fslswapdim_bet.nii.gz"
        grey.touch() if number > 20 else save(image(BRAIN * np.random.default_rng(number).random(SHAPE)), grey)
        rows.append((scan, "F", 59 if number == 20 else 70, "" if number > 20 else [0, 0.5, 1][number % 3]))
    write_rows(root / "oasis_cross-sectional.csv", "ID,M/F,Age,CDR", rows)
    (root / "data_usage_agreement.txt").touch()
    cohort = load_cohort("oasis-vbm")
    assert (cohort.kind, cohort.groups) == ("grey_matter", ("CN", "MCI", "AD"))
    assert (cohort.scans.age.min(), list(cohort.excluded.reason).count("younger than 60")) == (70, 1)
    assert "modulated grey matter" in cohort.origin
    assert any("CDR 0.5" in note for note in cohort.notes)
    np.testing.assert_allclose(cohort.read(0).dataobj, BRAIN * np.random.default_rng(1).random(SHAPE), 1e-6)
    assert not capsys.readouterr().out


def test_the_tissue_map_beside_a_jacobian_is_read_only_when_it_is_asked_for(tmp_path):
    with pytest.raises(InputError, match="no tissue-weighted map"):
        load_cohort(write_folder(tmp_path), reading=Reading(measure="tissue"))
    write_folder(tmp_path, lambda seed: image(BRAIN * np.exp(log_map(seed)) / 2), "{}_tissue.nii.gz")
    assert_is_the_cohort(cohort := load_cohort(tmp_path))
    assert cohort.excluded.empty
    tissue = load_cohort(tmp_path, reading=Reading(measure="tissue"))
    assert (tissue.kind, tissue.origin) == ("grey_matter", "user-supplied data: tissue-weighted maps")
    np.testing.assert_allclose(tissue.read(0).dataobj, BRAIN * np.exp(log_map(0)) / 2, 1e-6)
