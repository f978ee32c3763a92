"""What a reader edits is what runs. These tests edit and execute the real notebooks."""

import json
import re
import time

import nbformat
import numpy as np
import pytest
from jupyter_client.manager import start_new_kernel

import tbm_helpers
from tbm_helpers import Classifier
from tbm_helpers.learning.training.fitting import KEPT
from tbm_helpers.learning.training.trained import Trained
from tbm_helpers.storage import read_own_table

NARROWER = {"Dense(scaled(4096),": "Dense(77,", "Dropout(0.5,": "Dropout(0.1,"}


def edit(project, number, changes):
    (path,) = project.glob(f"notebooks/{number}_*.ipynb")
    notebook = nbformat.read(path, 4)
    for old, new in changes.items():
        (cell,) = (cell for cell in notebook.cells if cell.cell_type == "code" and old in cell.source)
        cell.source = cell.source.replace(old, new)
    nbformat.write(notebook, path)


def executed(finished):
    assert finished.returncode == 0, finished.stderr
    return sorted(re.findall(r"\] (\d\d)_\w+: \d+ s", finished.stdout))


def saved(folder, name):
    return Trained.load(folder / "models/inputs" / name, folder / "models")


def stored_fits(project):
    return {path for path in project.glob("papermill_runs/.tbm_store/fits/*") if path.is_dir()}


class Kernel:
    """A notebook open in a kernel, as in JupyterLab: it starts in the notebook's folder, and runs cells one by one."""

    def __init__(self, project, number):
        (path,) = project.glob(f"notebooks/{number}_*.ipynb")
        self.cells = [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
        self.cells[0] = self.cells[0].replace("profile = None", 'profile = "smoke"')
        self.manager, self.client = start_new_kernel(cwd=path.parent)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)

    def find(self, text):
        return next(n for n, cell in enumerate(self.cells) if text in cell)

    def run(self, cells, interrupt_at=None):
        """Returns what the cells printed and showed as text, and the traceback of the first that failed."""
        shown = []

        def note(message):
            nonlocal interrupt_at
            content = message["content"]
            shown.append(content.get("text", "") + json.dumps(content.get("data", {})))
            if interrupt_at and re.search(interrupt_at, shown[-1]):
                self.manager.interrupt_kernel()
                interrupt_at = None

        for cell in cells:
            reply = self.client.execute_interactive(cell, output_hook=note, timeout=600)["content"]
            if reply["status"] != "ok":
                time.sleep(0.5)  # a kernel drops the requests that come just after an error
                return "".join(shown), reply["traceback"]
        return "".join(shown), None


def test_a_layer_edited_in_07_is_the_only_model_3_in_the_models_the_results_and_the_report(tbm, project):
    project, run = project
    stock, fits_before = saved(run, "model3").settings["parameters"], stored_fits(project)
    edit(project, "07", NARROWER)
    assert executed(tbm("run", "--profile", "smoke", cwd=project)) == ["07", "08", "10", "12"]
    assert len(stored_fits(project) - fits_before) == 2

    folders = sorted(run.glob("models/model3*"))
    assert [folder.name for folder in folders] == ["model3-slice-fold0", "model3-subject-fold0"]
    mine = [Classifier.load(folder) for folder in folders]
    assert {(each.network.get_layer("dense").units, each.network.get_layer("dropout").rate) for each in mine} == {
        (77, 0.1)
    }

    model3 = saved(run, "model3")
    test = model3.splits("subject")[0].test
    answers = mine[1].predict(model3.slices.pixels[test])
    rows = read_own_table(run / "predictions.csv").query("model == 'model3' and split == 'subject'")
    assert rows.filter(regex="^p_").to_numpy() == pytest.approx(answers, abs=1e-5)
    accuracy = tbm_helpers.pick(read_own_table(run / "results.csv"), "model3")
    assert accuracy.value == pytest.approx(np.mean(answers.argmax(axis=1) == model3.slices.targets[test]))

    page = (run / "report.html").read_text()
    assert f"{mine[0].network.count_params():,} parameters" in page and f"{stock:,}" not in page
    assert tbm_helpers.in_words(accuracy) in page and "are missing" not in page


def test_a_first_cell_is_ordinary_python_and_only_what_is_typed_overrides_it(tbm, project):
    project, run = project
    changes = {"# Parameters.": "import math\nfold = 2  # a helper, not a setting\n# My own words."}
    edit(project, "05", changes | {"epochs = None": "epochs = math.ceil(1.5 * fold)"} | NARROWER)
    assert executed(tbm("run", "--profile", "smoke", "--only", "05", cwd=project)) == ["05"]
    assert [len(fit.history) for fit in saved(run, "model1").fits] == [3, 3]
    # Model 2 was built from the earlier architecture, so it goes, with everything that rests on it.
    models = set(read_own_table(run / "results.csv").model)
    assert "model3" in models and not {"model2", "model2_familiar", "recommended"} & models
    assert not (run / "report.html").exists() and not (run / "figures/model2_confusion.png").exists()

    typed = tbm("run", "--profile", "smoke", "--only", "06", "-p", "epochs", "2", "--out", "typed", cwd=project)
    assert "model1 is missing, so 05_model1_medial.ipynb runs first" in typed.stderr
    assert [len(saved(project / "typed", name).fits[0].history) for name in ("model1", "model2")] == [2, 2]
    assert saved(project / "typed", "model2").network().get_layer("dense").units == 77

    compared = tbm("compare", run, "typed", "--picture", "both.png", cwd=project).stdout
    assert re.search(r"model1: epochs +3 +2", compared) and "balanced accuracy per subject" in compared
    assert (project / "both.png").read_bytes().startswith(b"\x89PNG")


def test_by_hand_an_interrupted_fit_saves_nothing_and_later_notebooks_report_the_finished_one(project):
    project, run = project
    lab, results_of_tbm_run = run / "lab", (run / "results.csv").read_bytes()
    with Kernel(project, "07") as kernel:
        cells, fit = kernel.cells, kernel.find("run.fit(")
        for old, new in NARROWER.items():  # edited in the kernel only, not saved
            cells[kernel.find(old)] = cells[kernel.find(old)].replace(old, new)
        shown, error = kernel.run(cells)
        assert error is None and "earlier 1" in shown and "units=1024" in shown and "units=77" in shown
        finished = (lab / "results.csv").read_bytes()

        longer = cells[0].replace("epochs = None", "epochs = 500")
        shown, error = kernel.run([longer, *cells[1 : fit + 1]], interrupt_at=r"fit 1 of 2 at epoch \d.*")
        assert "epochs=500" in shown and re.search(r"\d\d:\d\d left", shown) and "image/png" in shown
        assert error == [f"Stopped. {KEPT} Run this cell again to go on from there."]
        for later in cells[fit + 1 :]:
            assert kernel.run([later])[1] == ["The fit of model3 has not finished. Run its cell again before this one."]
        assert (lab / "results.csv").read_bytes() == finished

        assert "epochs=1," in kernel.run(cells[:2])[0]  # the setting was taken out again, and is gone
        (mistake,) = kernel.run([cells[0].replace("labels = None", 'labels = "x.csv"'), cells[1]])[1]
        assert mistake == "x.csv: labels were given without data. Add `data`, the scans they describe."

    fits_before = stored_fits(project)
    with Kernel(project, "12") as kernel:
        shown, error = kernel.run(kernel.cells)
    assert error is None and "08_leakage_audit.ipynb runs first" in shown and "07_model3" not in shown
    assert stored_fits(project) == fits_before
    mine = saved(lab, "model3")
    assert mine.fits[0].classifier().network.get_layer("dense").units == 77
    assert f"{mine.settings['parameters']:,} parameters" in (lab / "report.html").read_text()
    assert (run / "results.csv").read_bytes() == results_of_tbm_run


def test_both_exercises_of_11_run_and_the_maps_carry_their_own_networks_name(tbm, project):
    project, run = project
    edit(project, "11", {'"model2", notebook="06"': '"model3", notebook="07"', "model.fits[0]": "model.fits[-1]"})
    assert executed(tbm("run", "--profile", "smoke", cwd=project)) == ["11", "12"]
    page = (run / "report.html").read_text()
    assert "maps of model 3, split by slice" in page and "maps of model 2" not in page


def test_a_notebook_that_is_run_for_another_keeps_its_own_first_cell(project):
    project, run = project
    with Kernel(project, "06") as kernel:
        first = kernel.cells[0].replace("epochs = None", "epochs = 3")
        assert kernel.run([first, kernel.cells[1]])[1] is None
    assert saved(run / "lab", "model1").settings["epochs"] == 1


def test_a_notebook_of_ones_own_starts_last_shows_its_plots_and_can_ask_to_be_run_again(tbm, project):
    project, run = project
    edit(project, "01", {"run = tbm.open_run": "edited = True\nrun = tbm.open_run"})
    cells = [
        "import json, matplotlib.pyplot as plt, tbm_helpers as tbm\nrun = tbm.open_run(command_line)\nrun.try_again()",
        "assert 'version' in json.loads((run.folder / 'notebooks.json').read_text())['01_cohort']\nplt.plot([1, 2])",
    ]
    mine = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    mine.metadata["language_info"] = {"name": "python"}
    nbformat.write(mine, project / "notebooks/13_mine.ipynb")
    assert executed(tbm("run", "--profile", "smoke", "--only", "01,13", cwd=project)) == ["01", "13"]
    assert "image/png" in (run / "13_mine.ipynb").read_text()
    assert executed(tbm("run", "--profile", "smoke", "--only", "01,13", cwd=project)) == ["13"]


def test_more_resamples_train_nothing_again(tbm, project):
    project, run = project
    fits_before = stored_fits(project)
    assert executed(tbm("run", "--profile", "smoke", "--only", "07", "-p", "bootstraps", "300", cwd=project)) == ["07"]
    assert stored_fits(project) == fits_before
    (other,) = set(project.glob("papermill_runs/smoke-*")) - {run}
    assert saved(other, "model3").predictions.equals(saved(run, "model3").predictions)
