import shutil
import socket

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from matplotlib.cbook import get_sample_data
from notebook_cells import run_cells
from PIL import Image, ImageOps

from tbm_helpers.errors import InputError
from tbm_helpers.learning.slices import make_slices
from tbm_helpers.learning.splits import make_splits
from tbm_helpers.learning.training import pretrained
from tbm_helpers.learning.training.backend import keras
from tbm_helpers.learning.training.fitting import fit_network
from tbm_helpers.store import Store


@pytest.fixture(scope="module")
def timm_weights():
    try:
        return hf_hub_download(pretrained.MOBILENET_ON_HUB, "model.safetensors")
    except OSError:
        pytest.skip("the model hub can't be reached")


def test_mobilenet_answers_as_it_does_in_timm(timm_weights):
    photo = ImageOps.fit(Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)), (225, 225))
    (answers,) = pretrained.mobilenet(timm_weights, 225, top=True).predict_on_batch(np.asarray(photo)[None] / 127.5 - 1)
    # timm on PyTorch gives this picture "military uniform", with this probability.
    assert (answers.argmax(), answers.max()) == (652, pytest.approx(0.0875, abs=0.002))


def test_fine_tuning_from_a_folder_moves_only_the_last_layers(timm_weights, simulated, tmp_path):
    (tmp_path / pretrained.FILES["mobilenet"]).parent.mkdir()
    shutil.copy(timm_weights, tmp_path / pretrained.FILES["mobilenet"])
    (backbone,), missing = pretrained.find_backbones(str(tmp_path))
    assert list(missing) == ["xception"]
    slices = make_slices(simulated, "medial")
    fine_tunable = run_cells("10", "fine_tuning", keras=keras, layers=keras.layers)["fine_tunable"]
    network = fine_tunable(backbone.extractor(slices), slices.groups)
    (done,) = fit_network("tuned", network, slices, make_splits(slices), Store(tmp_path / "store"), epochs=1).fits
    tuned, original = done.classifier().network.layers[-4], pretrained.mobilenet(timm_weights, 97)
    for name, moves in (("Conv1", False), ("Conv_1_bn", False), ("Conv_1", True)):
        before, after = (network.get_layer(name).get_weights()[0] for network in (original, tuned))
        assert np.array_equal(before, after) != moves


@pytest.mark.parametrize(("pixels", "black"), [("fixed", -1), ("png", 0)])
def test_black_reaches_a_pretrained_network_as_minus_one_by_either_route(timm_weights, simulated, pixels, black):
    extractor = pretrained.Backbone("mobilenet", timm_weights).extractor(
        make_slices(simulated, "medial", pixels=pixels)
    )
    expected = pretrained.mobilenet(timm_weights, 97).predict_on_batch(-np.ones((1, 97, 97, 3))).mean(axis=(1, 2))
    assert extractor.predict_on_batch(np.full((1, 67, 67, 1), float(black))) == pytest.approx(expected, abs=1e-4)


def test_xception_takes_its_weights_from_a_folder(simulated, tmp_path):
    """The file holds random weights, so this shows the loading and no more."""
    stand_in = keras.applications.Xception(include_top=False, weights=None)
    stand_in.save(tmp_path / pretrained.FILES["xception"])
    (backbone,), _ = pretrained.find_backbones(str(tmp_path))
    body = backbone.extractor(make_slices(simulated, "medial")).get_layer("xception")
    np.testing.assert_array_equal(body.get_weights()[0], stand_in.get_weights()[0])


def test_without_weights_a_network_is_left_out_and_a_damaged_file_is_named(tmp_path):
    found, missing = pretrained.find_backbones("none")
    assert (found, list(missing)) == ([], ["mobilenet", "xception"])
    (tmp_path / pretrained.FILES["xception"]).write_bytes(b"half a download")
    with pytest.raises(InputError, match=r"notop\.h5: not xception's weights"):
        pretrained.find_backbones(str(tmp_path))


def test_a_server_that_never_answers_does_not_hold_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr(pretrained, "LOADERS", {"xception": pretrained.xception})
    monkeypatch.setattr(pretrained, "SILENT_SECONDS", 0.2)
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}/weights.h5"
        monkeypatch.setattr("keras.src.applications.xception.WEIGHTS_PATH_NO_TOP", address)
        monkeypatch.setattr("keras.src.backend.config._KERAS_DIR", str(tmp_path))
        found, missing = pretrained.find_backbones("hub")
        silent.settimeout(0)
        assert b"GET /weights.h5" in silent.accept()[0].recv(100)
    assert not found and "could not be downloaded" in missing["xception"]
