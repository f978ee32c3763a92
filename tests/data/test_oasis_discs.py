"""OASIS-1's discs, as mocks with invented ids. The only server is one that each test starts on the loopback address."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pytest
from cohort_files import t1, write_zip

from tbm_helpers.data.files.volumes import read_volume
from tbm_helpers.data.loading import inspect_cohort
from tbm_helpers.data.sources import download
from tbm_helpers.errors import InputError
from tbm_helpers.reading import Reading

mock = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "mock_oasis.py")))
AGES_AND_RATINGS = [(70 + n, "0" if n < 5 else "1") for n in range(10)] + [(45, "0"), (25, "")]
TWO_DISCS = Reading(discs=2)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TBM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(download, "_PAUSE_S", 0)
    return tmp_path / "cache"


def discs(scan=t1):
    return mock.make_discs([mock.session(n, scan(n), *facts) for n, facts in enumerate(AGES_AND_RATINGS)], 2)


def packed(files):
    return {name: mock.pack(content) for name, content in files.items()}


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def unpacked():
    return {name: content for files in discs().values() for name, content in files.items()}


LAYOUTS = {
    "packed": lambda root: write(root, packed(discs())),
    "unpacked": lambda root: write(root, unpacked()),
    "both": lambda root: write(root, packed(discs()) | next(iter(discs().values()))),
    "zipped": lambda root: write_zip(root.with_suffix(".zip"), unpacked()),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_discs_give_each_persons_averaged_scan_upright_with_its_own_rating(tmp_path, layout):
    found = inspect_cohort(LAYOUTS[layout](tmp_path / "discs"))
    assert (found.problems, found.kind, found.origin) == ((), "t1", "OASIS-1 data")
    assert list(found.scans.diagnosis) == ["CN"] * 5 + ["AD"] * 5  # and no control under 60, as in a download
    assert found.scans.loc[1, ["age", "sex", "mmse"]].tolist() == [71, "F", 29]
    for seed, path in enumerate(found.scans.path):
        np.testing.assert_array_equal(read_volume(path).dataobj, np.asarray(t1(seed).dataobj).astype("i2"))
    assert not any("unverified" in note for note in found.notes)
    files = found.to_json()["files"]
    assert files["found"] == files["used"] + files["left_out"] >= 4 * 12


@pytest.mark.parametrize("ranges", [True, False])
def test_a_cut_download_goes_on_and_keeps_only_the_scans_of_older_people(cache, monkeypatch, capsys, ranges):
    with mock.serving(archives := packed(discs()), ranges) as (url, asked):
        monkeypatch.setenv("TBM_OASIS_URL", url)
        found = inspect_cohort("oasis", reading=TWO_DISCS)
        said = capsys.readouterr().err
        assert inspect_cohort("oasis", reading=TWO_DISCS).fingerprint == found.fingerprint
    assert asked == [(name, at) for name, whole in archives.items() for at in (0, len(whole) // 2 * ranges)]
    assert "2.6 GB" in said and "data use terms" in said and not capsys.readouterr().err
    assert (found.problems, len(found.scans), found.scans.age.min()) == ((), 10, 70)
    assert list(found.excluded.reason).count("younger than 60") == 2
    assert len([*cache.rglob("*.img*")]) == 10 and not [*cache.rglob("*.tar.gz")]


def test_discs_of_real_brains_arrive_as_they_were_scanned(real_data, monkeypatch):
    paths = sorted(real_data.glob("labelled-t1/*_T1w.nii.gz"))
    scans = [nib.as_closest_canonical(nib.load(path)).slicer[::3, ::3, ::3] for path in paths]
    with mock.serving(packed(discs(scans.__getitem__))) as (url, _):
        monkeypatch.setenv("TBM_OASIS_URL", url)
        found = inspect_cohort("oasis", reading=TWO_DISCS)
    assert (found.problems, len(found.scans)) == ((), 10)
    for scan, path in zip(scans, found.scans.path, strict=False):
        np.testing.assert_array_equal(read_volume(path).dataobj, np.asarray(scan.dataobj).astype("i2"))


DAMAGE = {
    "a flipped bit": lambda whole: whole[:9000] + bytes([whole[9000] ^ 1]) + whole[9001:],
    "a wrong checksum": lambda whole: whole[:-8] + bytes(4) + whole[-4:],
    "a lost end": lambda whole: whole[:-2000],
    "a login page": lambda _: b"<html>Please log in</html>",
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_disc_is_refused_and_only_it_is_fetched_again(monkeypatch, damage):
    archives = packed(discs())
    first, second = archives
    sound, archives[second] = archives[second], DAMAGE[damage](archives[second])
    with mock.serving(archives) as (url, asked):
        monkeypatch.setenv("TBM_OASIS_URL", url)
        with pytest.raises(InputError, match=r"disc2\.tar\.gz: truncated or damaged.*fetches it again"):
            inspect_cohort("oasis", reading=TWO_DISCS)
        archives[second], before = sound, len(asked)
        assert len(inspect_cohort("oasis", reading=TWO_DISCS).scans) == 10
    assert asked[before:] == [(second, 0)] and asked[0] == (first, 0)


def test_a_disc_that_the_server_lacks_is_named(monkeypatch):
    with mock.serving({}) as (url, _):
        monkeypatch.setenv("TBM_OASIS_URL", url)
        with pytest.raises(InputError, match=r"disc1\.tar\.gz: the download failed \(404"):
            inspect_cohort("oasis")


def test_an_entry_that_points_outside_its_folder_is_never_written(tmp_path, monkeypatch):
    files, strays = discs(), ["../../../OAS1_9999_MR1.txt", f"{tmp_path}/OAS1_9998_MR1.txt"]
    next(iter(files.values())).update(dict.fromkeys(strays, b"AGE: 70\nCDR: 1\n"))
    with mock.serving(packed(files)) as (url, _):
        monkeypatch.setenv("TBM_OASIS_URL", url)
        found = inspect_cohort("oasis", reading=TWO_DISCS)
    assert list(found.excluded.item[found.excluded.reason.str.contains("outside")]) == strays
    assert len(found.scans) == 10 and not [*tmp_path.rglob("OAS1_999*")]
