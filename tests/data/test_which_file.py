"""A person's scan is chosen by a stated rule, or the run stops and says how to choose."""

import pytest
from cohort_files import BRAIN, DIAGNOSES, IDS, PTIDS, image, plain, save, t1, write_folder, write_rows

from tbm_helpers.data.files.layouts import require_apart
from tbm_helpers.data.loading import inspect_cohort, load_cohort
from tbm_helpers.errors import InputError
from tbm_helpers.morphometry.registration.scans import scans_from_paths
from tbm_helpers.reading import Reading


def write_each(root, *forms, make=t1, ids=IDS):
    for at, form in enumerate(forms):
        write_folder(root, lambda seed, at=at: make(100 * at + seed), form, ids)
    return root


def taken(root, **parameters):
    """The form of the names that were taken, once the account has been seen to add up."""
    found = inspect_cohort(root, reading=Reading(**parameters))
    found.require_sound()
    files = found.to_json()["files"]
    assert files["found"] == files["used"] + files["left_out"] == len([*root.rglob("*.nii")])
    pairs = zip(found.scans.path, found.scans.participant_id, strict=True)
    return {path.removeprefix(f"{root}/").replace(person, "{0}") for path, person in pairs}


RAW = "{0}/anat/{0}_T1w.nii"


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (RAW, "derivatives/fmriprep/{0}/anat/{0}_space-MNI152NLin2009cAsym_desc-preproc_T1w.nii"),
        (RAW, "derivatives/fmriprep/{0}/anat/{0}_desc-preproc_T1w.nii"),
        (RAW, "derivatives/freesurfer/{0}/mri/norm.nii"),
        (RAW, "{0}/func/{0}_task-rest_space-T1w_boldref.nii"),
        ("{0}/norm.nii", "{0}/orig.nii"),
        (RAW, "sourcedata/{0}/anat/{0}_T1w.nii"),
        ("{0}/{0}_desc-preproc_T1w.nii", "{0}/{0}_space-MNI152Lin_desc-preproc_T1w.nii"),
        ("{0}_run-2_T1w.nii", "{0}_run-10_T1w.nii"),
        ("{0}/anat3/{0}_ses-d0129_run-01_T1w.nii", "{0}/anat2/{0}_ses-d0129_run-02_T1w.nii"),
        ("{0}_mpr.nii", "{0}_mpr_fseg.nii"),
        ("{0}/norm.nii", "{0}/aligned_norm.nii"),
        ("{0}/norm.nii", "{0}/seg35.nii"),
        ("{0}_9.nii", "{0}_10.nii"),
        ("m06/{0}.nii", "m12/{0}.nii"),
        *[
            (f"{{0}}_ses-{first}_T1w.nii", f"{{0}}_ses-{later}_T1w.nii")
            for first, later in map(
                str.split, ["pre post", "test retest", "initial followup", "6mo 1yr", "wk8 M03", "baseline A"]
            )
        ],
    ],
)
def test_the_raw_scan_of_the_first_visit_is_taken_whatever_the_alphabet_says(tmp_path, right, wrong):
    assert taken(write_each(tmp_path, right, wrong)) == {right}


def test_scans_that_are_all_aligned_already_are_taken_with_a_warning(tmp_path):
    found = inspect_cohort(write_each(tmp_path, "{0}_space-MNI152Lin_T1w.nii"))
    assert (len(found.scans), found.problems) == (15, ()) and "already aligned" in found.warnings[0]


def test_adnis_n3_version_of_the_first_series_is_taken(tmp_path):
    steps = ["MPR__GradWarp", "B1_Correction", "N3", "Scaled"]
    products = [("__".join(steps[:n]), 20) for n in (1, 2, 3, 4)] + [("MPR__GradWarp__B1_Correction__Mask", 20)]
    products += [("MPR-R__GradWarp__B1_Correction__N3", 21)]
    forms = [
        f"ADNI/{{0}}/{product}/2031-02-14_09_30_00.0/S{series}/ADNI_{{0}}_MR_{product}_Br_2031_S{series}_I{90 - at}.nii"
        for at, (product, series) in enumerate(products)
    ]
    assert taken(write_each(tmp_path, *forms, ids=PTIDS)) == {forms[2]}
    assert not scans_from_paths([tmp_path]).path.str.contains("Scaled|Mask|GradWarp_Br").any()


@pytest.mark.parametrize("suffix", ["T2starw", "magnitude1", "angio", "inplaneT2"])
def test_a_person_with_no_t1_is_left_out_and_not_given_another_contrast(tmp_path, suffix):
    write_folder(tmp_path, t1, RAW, [*IDS, "sub-x"], [*DIAGNOSES, "AD"])
    (tmp_path / RAW.format("sub-x")).rename(tmp_path / RAW.format("sub-x").replace("T1w", suffix))
    assert taken(tmp_path) == {RAW}


def test_a_label_image_is_no_t1_whatever_its_name(tmp_path):
    write_each(tmp_path, "{0}_T1w.nii")
    save(image(BRAIN * (t1(0).get_fdata() // 400 + 1)), tmp_path / "sub-3_T1w.nii")
    with pytest.raises(InputError, match=r"sub-3_T1w\.nii: .*label image"):
        inspect_cohort(tmp_path).require_sound()


@pytest.mark.parametrize("words", ["ses-wet ses-dry", "ses-v2 ses-m06", "acq-slow acq-fast"])
def test_a_tie_stops_the_run_and_its_remedy_works(tmp_path, words):
    right, wrong = (f"{{0}}_{word}_T1w.nii" for word in words.split())
    write_each(tmp_path, right, wrong)
    with pytest.raises(InputError, match=r"no date, age or name says.*14 more people.*-p prefer"):
        taken(tmp_path)
    assert taken(tmp_path, prefer=words.split()[0]) == {right}
    assert taken(tmp_path, visits="all") == {right, wrong}


def test_the_plainer_of_two_names_is_chosen_by_what_it_lacks(tmp_path):
    write_each(tmp_path, "{0}_T1.nii", "{0}_T1_brain.nii")
    with pytest.raises(InputError, match="-p prefer '!brain'"):
        taken(tmp_path)
    assert taken(tmp_path, prefer="!brain") == {"{0}_T1.nii"}


def test_copies_of_one_scan_are_no_tie(tmp_path):
    assert taken(write_each(write_each(tmp_path, "a/{0}.nii"), "b/{0}.nii")) == {"a/{0}.nii"}


@pytest.mark.parametrize(("column", "first", "later"), [("date", "2031-02-14", "2032-01-05"), ("age", 70, 71.5)])
def test_the_tables_dates_or_ages_order_visits_that_names_do_not(tmp_path, column, first, later):
    write_each(tmp_path, "{0}_ses-wet_T1w.nii", "{0}_ses-dry_T1w.nii")
    rows = [(person, "ses-dry", later, "AD") for person in IDS]
    rows += [(person, "ses-wet", first, group) for person, group in zip(IDS, DIAGNOSES, strict=True)]
    write_rows(tmp_path / "participants.tsv", f"participant_id,session_id,{column},diagnosis", rows)
    assert taken(tmp_path) == {"{0}_ses-wet_T1w.nii"}


def test_bids_sessions_tables_order_visits(tmp_path):
    write_each(tmp_path, "{0}/{0}_ses-wet_T1w.nii", "{0}/{0}_ses-dry_T1w.nii")
    for person in IDS:
        rows = [("ses-dry", "2032-01-05T10:00:00"), ("ses-wet", "2031-02-14T10:00:00")]
        write_rows(tmp_path / person / f"{person}_sessions.tsv", "session_id,acq_time", rows)
    assert taken(tmp_path) == {"{0}/{0}_ses-wet_T1w.nii"}


def test_a_file_takes_the_row_of_the_visit_that_its_name_spells_out(tmp_path):
    write_folder(tmp_path, plain, "{0}_2.nii")
    rows = [
        (person, visit, dx)
        for person, group in zip(IDS, DIAGNOSES, strict=True)
        for visit, dx in ((1, "CN"), (2, group))
    ]
    write_rows(tmp_path / "participants.tsv", "participant_id,visit,diagnosis", rows)
    assert list(load_cohort(tmp_path).scans.diagnosis) == DIAGNOSES


def test_an_output_folder_inside_the_data_is_refused_unless_the_reader_skips_it(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "data")
    for out in ("data", "data/run", "link/a/b"):
        with pytest.raises(InputError, match="inside the data"):
            require_apart(tmp_path / out, tmp_path / "data")
    for out in ("data2", "data/papermill_runs/a"):
        require_apart(tmp_path / out, tmp_path / "data")
