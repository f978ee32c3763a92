from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, balanced_accuracy_score

from tbm_helpers.errors import InputError
from tbm_helpers.learning.evaluation.held_out import probabilities
from tbm_helpers.learning.slices import make_slices
from tbm_helpers.learning.splits import make_splits
from tbm_helpers.learning.training import epochs
from tbm_helpers.learning.training.backend import keras
from tbm_helpers.learning.training.devices import choose_devices
from tbm_helpers.learning.training.fitting import Task, fit
from tbm_helpers.learning.training.networks import alexnet, layer_table, small_kernel_alexnet
from tbm_helpers.settings import Settings

SETTINGS = Settings(epochs=4, jobs=1, device="cpu", learning_rate=0.02, batch_size=16, precision="float32")


def tiny(shape, classes):
    layers = keras.layers
    stack = [layers.Conv2D(4, 5, 5), layers.BatchNormalization(momentum=0.5), layers.Flatten(), layers.Dropout(0.5)]
    return keras.Sequential([keras.Input(shape), *stack, layers.Dense(classes, activation="softmax")])


@pytest.fixture(scope="module")
def task(simulated):
    slices = make_slices(simulated, "medial")
    return Task("tiny", tiny, slices, make_splits(slices)[0])


@pytest.fixture(scope="module")
def fitted(task, tmp_path_factory):
    return fit([task], SETTINGS, tmp_path_factory.mktemp("models"))[0]


def test_alexnet_has_the_published_activation_sizes():
    table = layer_table(alexnet((227, 227, 3), 3)).set_index("layer")
    sides = {"conv1": 55, "pool1": 27, "conv2": 27, "pool2": 13, "conv5": 13, "pool5": 6}
    assert table["Eq. 2 and 3"][list(sides)].tolist() == [f"{side} × {side}" for side in sides.values()]
    assert table.parameters[["conv1", "dense"]].tolist() == [11 * 11 * 3 * 96 + 96, 9216 * 4096 + 4096]


@pytest.mark.parametrize("shape", [(67, 67, 1), (227, 227, 3)])
def test_model_3_has_more_parameters_than_model_2(shape):
    assert layer_table(small_kernel_alexnet(shape, 3)).parameters.sum() > alexnet(shape, 3).count_params()


def test_a_reloaded_model_predicts_the_same_and_knows_who_it_saw(task, fitted):
    classifier, table = fitted.classifier(), task.slices.table
    assert classifier.predict(task.slices.pixels[task.split.test]) == pytest.approx(
        probabilities(fitted.predict()), abs=1e-6
    )
    assert classifier.recipe == task.slices.recipe
    assert set(classifier.trained_on) == set(table.participant_id) - set(table.participant_id[task.split.test])


def test_the_epoch_that_is_best_on_validation_is_kept(task, fitted):
    classifier, rows, history = fitted.classifier(), task.split.validation, fitted.history
    truth = [classifier.classes.index(name) for name in task.slices.table.diagnosis[rows]]
    answers = classifier.predict(task.slices.pixels[rows])
    best = history[history.validation_merit == history.validation_merit.max()].iloc[-1]
    merit = np.mean([metric(truth, answers.argmax(axis=1)) for metric in (accuracy_score, balanced_accuracy_score)])
    assert merit == pytest.approx(best.validation_merit)
    assert -np.log(answers[np.arange(len(rows)), truth].clip(1e-7)).mean() == pytest.approx(
        best.validation_loss, rel=1e-3
    )


def test_test_slices_do_not_touch_the_weights(task, fitted, tmp_path):
    pixels = task.slices.pixels.copy()
    pixels[task.split.test] = 1
    (other,) = fit([replace(task, slices=replace(task.slices, pixels=pixels))], SETTINGS, tmp_path)
    for ours, theirs in zip(
        fitted.classifier().network.get_weights(), other.classifier().network.get_weights(), strict=True
    ):
        np.testing.assert_array_equal(ours, theirs)


def test_a_fit_stopped_by_a_full_disk_resumes_to_the_unbroken_result(task, fitted, tmp_path, monkeypatch):
    savez, saves = np.savez, []

    def fill_up(path, **arrays):
        saves.append(len(arrays["history"]))
        if len(saves) == 3:
            path.write_bytes(b"PK half a file")
            raise OSError(28, "No space left on device")
        savez(path, **arrays)

    monkeypatch.setattr(epochs.np, "savez", fill_up)
    with pytest.raises(OSError, match="No space"):
        fit([task], SETTINGS, tmp_path)
    (resumed,) = fit([task], SETTINGS, tmp_path)
    assert saves == [1, 2, 3, 3]
    pd.testing.assert_frame_equal(resumed.predict(), fitted.predict(), check_exact=True)


def test_a_fit_is_reused_until_its_data_network_split_or_settings_change(task, fitted, monkeypatch):
    trained = []
    monkeypatch.setattr("tbm_helpers.learning.training.fitting._fit_one", lambda *arguments: trained.append(arguments))
    folder = fitted.folder.parent
    fit([task], SETTINGS, folder)
    assert not trained

    def edited(shape, classes):
        network = tiny(shape, classes)
        network.layers[3].rate = 0.1
        return network

    changed = [
        replace(task, slices=replace(task.slices, pixels=task.slices.pixels * 2)),
        replace(task, network=edited),
        replace(task, split=make_splits(task.slices, seed=1)[0]),
    ]
    fit(changed, SETTINGS, folder)
    fit([task], SETTINGS.model_copy(update={"epochs": 5}), folder)
    assert len(trained) == 4


def test_each_gpu_gets_one_worker_and_insisting_on_a_missing_one_stops():
    assert choose_devices(Settings(), gpus=2) == ["gpu:0", "gpu:1"]
    assert choose_devices(Settings(device="cpu", jobs=1), gpus=2) == ["cpu:0"]
    with pytest.raises(InputError, match="sees no GPU"):
        choose_devices(Settings(device="gpu"), gpus=0)
