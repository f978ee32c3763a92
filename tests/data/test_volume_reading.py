import gzip
import struct
import tracemalloc

import nibabel as nib
import numpy as np
import pytest
from cohort_files import AFFINE, SHAPE, claiming, image, log_map, plain, save, write_zip
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from tbm_helpers.data.files.headers import read_header
from tbm_helpers.data.files.volumes import content_hash, read_planes, read_volume
from tbm_helpers.errors import InputError

AXES = st.tuples(*map(st.sampled_from, ("LR", "AP", "SI"))).flatmap(st.permutations).map("".join)
CUTS = st.lists(st.integers(0, 2).flatmap(lambda a: st.tuples(st.just(a), st.integers(0, SHAPE[a] - 1))), max_size=4)


@given(axes=AXES, cuts=CUTS, suffix=st.sampled_from([".nii", ".nii.gz"]))
def test_any_axis_order_gives_the_same_volume_and_planes(tmp_path_factory, axes, cuts, suffix):
    values = np.arange(np.prod(SHAPE)).reshape(SHAPE)
    path = save(image(values, axes), tmp_path_factory.mktemp("axes") / f"map{suffix}")
    volume = read_volume(path)
    np.testing.assert_array_equal(volume.dataobj, values)
    np.testing.assert_allclose(volume.affine, AFFINE)
    for (axis, index), plane in zip(cuts, read_planes(read_header(path), cuts), strict=True):
        np.testing.assert_array_equal(plane, values.take(index, axis))


def flipped_bit():
    content = bytearray(gzip.compress(plain(0).to_bytes(), compresslevel=0))
    content[2000] ^= 1
    return bytes(content)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.nii.gz", flipped_bit(), "CRC"),
        ("a.nii.gz", gzip.compress(plain(0).to_bytes())[:-4], "truncated"),
        ("a.nii.gz", gzip.compress(plain(0).to_bytes())[:2000], "truncated"),
        ("a.nii", plain(0).to_bytes()[:-1], "more than the file holds"),
        ("a.nii", b"", "no NIfTI header"),
        ("a.nii.gz", b"<html>Please log in</html>", "damaged"),
        ("a.mgz", gzip.compress(b"x" * 300), "damaged"),
        ("a.mgz", b"", "damaged"),
        ("a.hdr", plain(0).to_bytes()[:348], "header without its image"),
        ("a.img", b"1234", "image without its header"),
        ("a.nii", nib.Nifti1Image(np.ones((*SHAPE, 2), "f4"), AFFINE).to_bytes(), "4D series"),
        ("a.nii", nib.Nifti1Image(np.ones((*SHAPE, 1, 3), "f4"), AFFINE).to_bytes(), "warp"),
        ("a.nii", nib.Nifti1Image(np.ones(SHAPE, "c8"), AFFINE).to_bytes(), "complex"),
        ("a.nii", claiming((1025, 1024, 1024)), "limit of 1024"),
        ("a.nii", claiming((1000, 1000, 1000)), "more than the file holds"),
        ("a.nii.gz", gzip.compress(claiming((600, 600, 600))), "more than the file holds"),
        ("a.nii.gz", gzip.compress(claiming((600, 600, 600)) + bytes(10**6), 0), "more than the file holds"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_by_name_without_taking_memory(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    tracemalloc.start()
    with pytest.raises(InputError, match=cause) as refusal:
        read_volume(tmp_path / name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert name in str(refusal.value)
    assert peak < 20e6


@given(at=st.integers(0, 351), byte=st.integers(0, 255))
def test_a_damaged_header_is_read_or_refused_and_never_crashes(tmp_path_factory, at, byte):
    content = bytearray(plain(0).to_bytes())
    content[at] = byte
    path = tmp_path_factory.mktemp("damaged") / "a.nii"
    path.write_bytes(content)
    try:
        assert read_volume(path).ndim == 3
    except InputError as error:
        assert "a.nii" in str(error)


@pytest.mark.parametrize(("field", "value", "cause"), [(24, 4 * 10**9, "more than it can hold"), (16, 1, "CRC")])
def test_a_zip_member_with_a_false_size_or_checksum_is_refused(tmp_path, field, value, cause):
    path = write_zip(tmp_path / "maps.zip", {"a.nii": plain(0).to_bytes()})
    content = bytearray(path.read_bytes())
    struct.pack_into("<I", content, content.rindex(b"PK\x01\x02") + field, value)
    path.write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_volume(f"{path}/a.nii")


def test_headers_that_disagree_on_left_and_right_need_a_choice(tmp_path):
    volume = plain(0)
    volume.set_qform(np.diag([-1, 1, 1, 1]) @ AFFINE, 1, update_affine=False)
    path = save(volume, tmp_path / "a.nii")
    with pytest.raises(InputError, match="-p orientation"):
        read_volume(path)
    np.testing.assert_allclose(read_volume(path, "sform").dataobj, np.exp(log_map(0)), 1e-6)
    np.testing.assert_allclose(read_volume(path, "qform").dataobj, np.exp(log_map(0))[::-1], 1e-6)


@pytest.mark.parametrize(("name", "pack"), [("a.nii.gz", bytes), ("a.nii", gzip.compress)])
def test_a_file_is_read_whether_or_not_its_name_is_right_about_gzip(tmp_path, name, pack):
    (tmp_path / name).write_bytes(pack(plain(0).to_bytes()))
    np.testing.assert_allclose(read_volume(tmp_path / name).dataobj, np.exp(log_map(0)), 1e-6)
    np.testing.assert_allclose(read_planes(read_header(tmp_path / name), [(2, 4)])[0], np.exp(log_map(0))[..., 4], 1e-6)


@pytest.mark.parametrize("orientation", ["header", "sform", "qform"])
def test_a_quaternion_that_rounding_made_too_long_is_still_its_rotation(tmp_path, orientation):
    volume = plain(0, "LAS")
    volume.set_qform(volume.affine, 1)
    content = bytearray(volume.to_bytes())
    struct.pack_into("<fff", content, 256, 0, 1, 0.00063)
    (tmp_path / "a.nii").write_bytes(content)
    np.testing.assert_allclose(read_volume(tmp_path / "a.nii", orientation).affine, AFFINE, atol=0.05)


@pytest.mark.parametrize(("variable", "oriented"), [("M", False), ("mat", True)])
def test_spms_mat_file_settles_left_and_right_only_with_its_newer_matrix(tmp_path, variable, oriented):
    save(nib.AnalyzeImage(np.ones(SHAPE, "f4"), AFFINE), tmp_path / "a.hdr")
    savemat(tmp_path / "a.mat", {variable: AFFINE}, format="4")
    assert read_header(tmp_path / "a.hdr").oriented == oriented


def test_a_header_in_metres_is_read_in_millimetres(tmp_path):
    volume = nib.Nifti1Image(np.ones(SHAPE, "f4"), np.diag([0.001, 0.001, 0.001, 1]) @ AFFINE)
    volume.header.set_xyzt_units("meter")
    np.testing.assert_allclose(read_volume(save(volume, tmp_path / "a.nii")).affine, AFFINE, atol=1e-4)


def test_the_hash_follows_the_voxels_and_not_the_name_or_compression(tmp_path):
    hashes = [content_hash(save(plain(seed), tmp_path / name)) for seed, name in enumerate(["a.nii", "b.nii"])]
    assert content_hash(save(plain(0), tmp_path / "c.nii.gz")) == hashes[0] != hashes[1]


REFUSED = {
    "header without its image": ["analyze.hdr", "nifti1.hdr", "nifti2.hdr"],
    "4D series": ["example4d.nii.gz", "example_nifti2.nii.gz", "functional.nii", "test.mgz"],
    "CIFTI": ["row_major.dconn.nii"],
    "Convert it": ["scaled+tlrc.BRIK", "scaled+tlrc.HEAD", "small.mnc", "tiny.mnc"],
}


def test_files_from_other_tools_read_as_in_nibabel_or_are_refused_with_their_cause(real_data):
    causes = {name: cause for cause, files in REFUSED.items() for name in files}
    for path in (real_data / "formats").iterdir():
        if path.name in causes:
            with pytest.raises(InputError, match=causes[path.name]):
                read_volume(path)
        else:
            expected, found = nib.as_closest_canonical(nib.load(path)), read_volume(path)
            np.testing.assert_allclose(found.dataobj, expected.get_fdata(), 1e-6)
            np.testing.assert_allclose(found.affine, expected.affine, atol=1e-4)
