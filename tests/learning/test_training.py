import os
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from notebook_cells import network_of
from sklearn.metrics import accuracy_score, balanced_accuracy_score

import tbm_helpers as tbm
from tbm_helpers import InputError, Settings, Store, fit_network, keras, layer_table, make_slices, make_splits
from tbm_helpers.learning.evaluation.held_out import probabilities
from tbm_helpers.learning.training import devices, epochs, pool
from tbm_helpers.learning.training.architecture import architecture_key
from tbm_helpers.learning.training.fitting import apply_network
from tbm_helpers.learning.training.trained import load_start

layers = keras.layers
PLAN = {"epochs": 4, "batch_size": 16, "precision": "float32"}


def tiny(slices, rate=0.5, seed=0, last=None, optimizer=None):
    keras.utils.set_random_seed(seed)
    stack = [layers.Conv2D(4, 5, 5), layers.BatchNormalization(momentum=0.5), layers.Flatten(), layers.Dropout(rate)]
    network = keras.Sequential([keras.Input(slices.shape), *stack, *(last or [layers.Dense(3, activation="softmax")])])
    network.compile(optimizer or keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy", metrics=["accuracy"])
    return network


@pytest.fixture(scope="module")
def slices(simulated):
    return make_slices(simulated, "medial")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return Store(tmp_path_factory.mktemp("store"))


@pytest.fixture(scope="module")
def train(slices, store):
    def call(network=None, slices=slices, splits=None, store=store, **changes):
        return fit_network(
            "tiny", network or tiny(slices), slices, splits or make_splits(slices), store, **PLAN | changes
        )

    return call


@pytest.fixture(scope="module")
def trained(train):
    return train()


def weights_of(trained):
    return np.concatenate([each.ravel() for each in trained.fits[0].classifier().network.get_weights()])


def learn(learner, slices, checkpoint, seed=0, **changes):
    (split,) = make_splits(slices, seed=seed)
    parts = [(slices.pixels[rows], slices.targets[rows]) for rows in (split.train, split.validation)]
    history = learner.train(*parts, epochs.Training(**PLAN | changes), checkpoint)
    return history.drop(columns="seconds"), learner.network.get_weights()


def of_shape(*shape):
    return SimpleNamespace(shape=shape, groups=["CN", "MCI", "AD"])


def test_alexnet_has_the_published_activation_sizes():
    table = layer_table(network_of("05", of_shape(227, 227, 3), width=1)).set_index("layer")
    sides = {"conv1": 55, "pool1": 27, "conv2": 27, "pool2": 13, "conv5": 13, "pool5": 6}
    assert [int(text.split()[0]) for text in table.output[list(sides)]] == list(sides.values())
    assert table.parameters[["conv1", "dense"]].tolist() == [11 * 11 * 3 * 96 + 96, 9216 * 4096 + 4096]


@pytest.mark.parametrize("shape", [(67, 67, 1), (227, 227, 3)])
def test_model_3_has_more_parameters_than_model_2(shape):
    assert network_of("07", of_shape(*shape)).count_params() > network_of("05", of_shape(*shape)).count_params()


def test_the_layer_table_of_a_sequential_network_has_every_layer(slices):
    table = layer_table(network := tiny(slices))
    assert (table.type[0], table.parameters.sum()) == ("Conv2D", network.count_params())


def test_alexnet_finds_a_planted_effect_in_people_it_has_not_seen(tmp_path):
    cohort = tbm.load_cohort(tbm.simulate_cohort(tmp_path / "maps", {"CN": 50, "AD": 50}, voxel_mm=4, effect=2))
    slices = make_slices(cohort, "axial", first_mm=-30, axial_slices=4)
    splits = make_splits(slices, "subject", test_fraction=0.3)
    found = fit_network("alexnet", network_of("05", slices), slices, splits, Store(tmp_path), epochs=12)
    auc = tbm.pick(tbm.score(found.predictions), "alexnet", level="subject", metric="auc")
    assert auc.leaked_subjects == 0 and auc.value > 0.85 and auc.ci_low > 0.6


def test_a_worker_applies_a_network_once_for_the_same_weights_and_pixels(slices, tmp_path):
    store, networks = Store(tmp_path), [tiny(slices, seed=seed) for seed in (0, 0, 1)]
    for network in networks:
        uncompiled = keras.Model(network.inputs[0], network.outputs[0])
        found = apply_network(uncompiled, slices, store, Settings())
        assert found == pytest.approx(network.predict_on_batch(slices.images()), abs=1e-6)
    assert len(list(tmp_path.glob("outputs/*/outputs.npy"))) == 2


def test_a_reloaded_model_predicts_the_same_and_knows_who_it_saw(slices, trained):
    (fit,) = trained.fits
    classifier, people = fit.classifier(), slices.table.participant_id
    assert classifier.predict(slices.pixels[fit.split.test]) == pytest.approx(
        probabilities(trained.predictions), abs=1e-6
    )
    assert classifier.recipe == slices.recipe
    assert set(classifier.trained_on) == set(people) - set(people[fit.split.test])


def test_the_epoch_that_is_best_on_validation_is_kept(slices, trained):
    (fit,) = trained.fits
    truth, history = slices.targets[fit.split.validation], fit.history
    answers = fit.classifier().predict(slices.pixels[fit.split.validation])
    best = history[history.validation_score == history.validation_score.max()].iloc[-1]
    score = np.mean([metric(truth, answers.argmax(axis=1)) for metric in (accuracy_score, balanced_accuracy_score)])
    assert score == pytest.approx(best.validation_score)
    loss = -np.log(answers[np.arange(len(truth)), truth].clip(1e-7)).mean()
    assert loss == pytest.approx(best.validation_loss, rel=1e-3)


def test_test_slices_do_not_touch_the_weights(slices, train, trained):
    pixels = slices.pixels.copy()
    pixels[trained.fits[0].split.test] = 1
    other = train(slices=replace(slices, pixels=pixels))
    assert other.fits[0].folder != trained.fits[0].folder
    np.testing.assert_array_equal(weights_of(other), weights_of(trained))


def test_the_worker_trains_the_network_as_it_stands_in_the_kernel(slices, train):
    network = tiny(slices, optimizer=keras.optimizers.SGD(0.0))
    network.layers[3].rate = 0.1
    network.layers[0].kernel.assign(np.full(network.layers[0].kernel.shape, 0.25))
    saved = train(network, epochs=1).fits[0].classifier().network
    assert saved.layers[3].rate == 0.1
    assert np.all(saved.layers[0].kernel.numpy() == 0.25)  # so it had these weights, and an optimiser that stands still


def test_a_step_is_the_one_that_plain_keras_takes(slices, train):
    network = tiny(slices, rate=0, optimizer=keras.optimizers.SGD(0.1))
    ours = train(network, epochs=1, batch_size=1000, cosine_decay=False)
    rows = ours.fits[0].split.train
    network.fit(slices.images(rows), slices.targets[rows], batch_size=1000, verbose=0)
    assert weights_of(ours) == pytest.approx(np.concatenate([w.ravel() for w in network.get_weights()]), abs=1e-5)


def test_a_fit_stopped_by_a_full_disk_resumes_to_the_unbroken_result(slices, trained, tmp_path, monkeypatch):
    savez, saves = np.savez, []

    def fill_up(path, **arrays):
        saves.append(len(arrays["history"]))
        if len(saves) == 3:
            path.write_bytes(b"PK half a file")
            raise OSError(28, "No space left on device")
        savez(path, **arrays)

    def fit(checkpoint, python_seed):
        keras.utils.set_random_seed(python_seed)  # as another thread of a Dask worker might
        return learn(epochs.Learner(load_start(trained.start)), slices, tmp_path / checkpoint)

    monkeypatch.setattr(epochs, "CHECKPOINT_BYTES_A_SECOND", np.inf)
    unbroken = fit("unbroken.npz", 1)
    monkeypatch.setattr(epochs.np, "savez", fill_up)
    with pytest.raises(OSError, match="No space"):
        fit("broken.npz", 2)
    resumed = fit("broken.npz", 3)
    assert saves == [1, 2, 3, 3]
    pd.testing.assert_frame_equal(resumed[0], unbroken[0], check_exact=True)
    assert all(map(np.array_equal, resumed[1], unbroken[1]))


def test_a_worker_that_has_trained_other_folds_gives_what_a_new_one_would(slices, trained, tmp_path):
    used, new = (epochs.Learner(load_start(trained.start)) for _ in range(2))
    learn(used, slices, tmp_path / "other.npz", seed=1, epochs=2)
    second, first = (learn(each, slices, tmp_path / f"{id(each)}.npz", cosine_decay=False) for each in (used, new))
    pd.testing.assert_frame_equal(second[0], first[0], check_exact=True)
    assert all(map(np.array_equal, second[1], first[1]))


def test_no_checkpoint_is_written_before_its_size_has_been_earned(slices, trained, tmp_path, monkeypatch):
    monkeypatch.setattr(epochs, "CHECKPOINT_BYTES_A_SECOND", 1)
    learn(epochs.Learner(load_start(trained.start)), slices, tmp_path / "fit.npz")
    assert [path.name for path in tmp_path.iterdir()] == ["fit.csv"]


def test_the_learning_rate_follows_keras_own_cosine_decay():
    theirs = keras.optimizers.schedules.CosineDecay(1 / 4, 36, warmup_target=1.0, warmup_steps=4)
    assert epochs.cosine_shares(40) == pytest.approx([float(theirs(step)) for step in range(40)], abs=1e-6)


def test_a_fit_is_reused_until_its_pixels_network_split_or_settings_change(slices, train, trained):
    written = (trained.fits[0].folder / "history.csv").stat().st_mtime_ns
    assert (train().fits[0].folder / "history.csv").stat().st_mtime_ns == written  # Keras has numbered its layers anew
    changed = [
        train(slices=replace(slices, pixels=slices.pixels * 2)),
        train(tiny(slices, rate=0.1)),
        train(tiny(slices, seed=1)),
        train(tiny(slices, optimizer=keras.optimizers.Adam(0.01))),
        train(splits=make_splits(slices, seed=1)),
        train(epochs=1),
        train(training_seed=1),
    ]
    assert len({weights_of(each).tobytes() for each in [trained, *changed]}) == 8


def test_networks_that_differ_only_in_their_wiring_have_different_keys():
    def wired(first):
        inputs = keras.Input((4,))
        both = [layers.Dense(4)(inputs), layers.Dense(4)(inputs)]
        return keras.Model(inputs, layers.Concatenate()([layers.Add()(both), both[first]]))

    assert architecture_key(wired(0)) == architecture_key(wired(0)) != architecture_key(wired(1))


def test_mixed_precision_leaves_the_probabilities_in_float32(slices, trained):
    network = load_start(trained.start, "mixed_bfloat16")
    assert network.layers[0].compute_dtype == "bfloat16"
    assert network.predict_on_batch(slices.images([0])).dtype == np.float32


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda s: {"seed": 1}, "Did you mean 'training_seed'"),
        (lambda s: {"epochs": 0}, "epochs can't be 0"),
        (lambda s: {"network": keras.Sequential([keras.Input(s.shape), layers.Flatten()])}, "compile"),
        (lambda s: {"network": tiny(s, last=[layers.Dense(2, "softmax")])}, "in 3 groups"),
        (lambda s: {"network": tiny(s, last=[layers.Dense(3)])}, "softmax"),
        (lambda s: {"network": tiny(s, last=[layers.Dense(3), layers.Lambda(lambda x: x * 2)])}, "holds Python code"),
        (lambda s: {"splits": make_splits(s.take(s.table.axis == "axial"))}, "doesn't divide these rows"),
        (lambda s: {"splits": [replace(make_splits(s, "slice")[0], unit="subject")]}, "a person in two parts"),
        (
            lambda s: {
                "network": tiny(s, optimizer=keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(1.0, 9)))
            },
            "cosine_decay=False",
        ),
    ],
)
def test_what_cannot_be_trained_as_asked_is_refused(slices, train, mistake, message):
    with pytest.raises(InputError, match=message):
        train(**mistake(slices))


@pytest.fixture
def gpu_box(monkeypatch, tmp_path):
    """NVIDIA's driver, and a Keras that lists the GPUs which it is allowed to see, out of four."""
    (tmp_path / "keras.py").write_text(
        "import os, types\n"
        "seen = os.environ.get('CUDA_VISIBLE_DEVICES', '0,1,2,3').split(',')\n"
        "distribution = types.SimpleNamespace(list_devices=lambda: [f'gpu:{n}' for n in seen if n])\n"
    )
    monkeypatch.setattr(devices, "_has_driver", lambda: True)
    monkeypatch.setattr(
        os, "environ", {k: v for k, v in os.environ.items() if k not in (devices.GIVEN, devices.VISIBLE)}
    )
    monkeypatch.chdir(tmp_path)
    devices.find_gpus.cache_clear()
    yield tmp_path / "keras.py"
    devices.find_gpus.cache_clear()


@pytest.mark.parametrize(("given", "gpus"), [({}, list("0123")), ({"CUDA_VISIBLE_DEVICES": "2,3"}, ["2", "3"])])
def test_a_notebook_sees_no_gpu_and_each_one_that_the_job_was_given_gets_a_worker(gpu_box, given, gpus):
    os.environ.update(given)
    tbm.open_run(profile="smoke")
    assert os.environ["CUDA_VISIBLE_DEVICES"] == ""
    assert devices.choose_devices(Settings()) == gpus
    assert devices.choose_devices(Settings(jobs=2 * len(gpus))) == 2 * gpus
    assert devices.choose_devices(Settings(device="cpu", jobs=1)) == [""]


def test_a_worker_sees_only_its_own_gpu():
    workers = pool.Pool(["2", "3"])
    assert workers.call(os.getenv, "CUDA_VISIBLE_DEVICES") == "3"
    workers.stop()


def test_when_cuda_does_not_load_tensorflows_reason_is_shown(gpu_box):
    gpu_box.unlink()
    if devices.find_gpus()[0]:
        pytest.skip("this machine has a GPU")
    with pytest.raises(InputError, match=r"(?s)sees no GPU.*libcud"):
        devices.choose_devices(Settings(device="gpu"))
    assert "libcud" in devices.describe(Settings())
