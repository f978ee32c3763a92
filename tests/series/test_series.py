import ast
import json
import os
import re
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest
from notebook_cells import NOTEBOOKS

from tbm_helpers.storage import read_own_table


def outputs(path):
    return [output for cell in json.loads(path.read_bytes())["cells"] for output in cell.get("outputs", ())]


def model1(folder):
    rows = read_own_table(folder / "predictions.csv").query("model == 'model1'").dropna(axis=1).reset_index(drop=True)
    return rows.astype(dict.fromkeys(rows.filter(regex="^p_"), "float32"))  # as the network gave them


def test_the_series_has_thirteen_notebooks_without_outputs():
    assert list(NOTEBOOKS) == [f"{n:02}" for n in range(13)]
    assert not any(outputs(path) for path in NOTEBOOKS.values())


@pytest.mark.parametrize("number", NOTEBOOKS)
def test_each_notebook_runs_without_a_warning_or_a_dead_widget(smoke, number):
    shown = outputs(smoke[0] / NOTEBOOKS[number].name)
    assert shown
    assert [output for output in shown if output.get("name") == "stderr" or output["output_type"] == "error"] == []
    assert not any("widget" in kind for output in shown for kind in output.get("data", ()))


def test_results_hold_both_splits_and_say_who_leaked(smoke):
    folder, printed = smoke
    results = read_own_table(folder / "results.csv")
    assert not results.duplicated(["model", "split", "labels", "level", "metric"]).any()
    assert set(results.data) == {"simulated data"}
    assert (results.query("split == 'subject'").leaked_subjects == 0).all()
    assert (results.query("split == 'slice'").leaked_subjects > 0).all()
    rows = results.query("metric == 'accuracy' and level == 'slice' and labels == 'true'").set_index(["model", "split"])
    for model in ("model1", "model2", "model3"):
        for split in ("subject", "slice"):
            assert f"{rows.value[model, split]:.0%}" in printed
    assert "simulated" in printed
    assert "Device: " in printed


def test_no_model_is_trained_twice(smoke):
    saved = list((smoke[0] / "models").glob("*-fold*"))
    assert len(saved) == len([path for path in smoke[0].parent.glob(".tbm_store/fits/*") if path.is_dir()]) > 11


def test_a_rerun_does_nothing_and_other_settings_never_overwrite(tbm, smoke):
    folder = smoke[0]
    before = (folder / "results.csv").stat().st_mtime_ns
    assert tbm("run", "--profile", "smoke", cwd=folder.parents[1]).stdout.count("already done") == len(NOTEBOOKS)
    other = tbm("run", "--profile", "smoke", "--out", folder, "-p", "seed", "1", cwd=folder.parent)
    assert other.returncode == 2
    assert "seed 0, not 1" in other.stderr
    assert (folder / "results.csv").stat().st_mtime_ns == before


def test_plain_papermill_gives_the_same_results_whatever_is_in_keras_json(smoke, tmp_path, monkeypatch):
    theirs = {"backend": "torch", "image_data_format": "channels_first", "floatx": "float16", "epsilon": 0.01}
    (tmp_path / "keras.json").write_text(json.dumps(theirs))
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    monkeypatch.delenv("KERAS_BACKEND", raising=False)
    command = [sys.executable, "-m", "papermill", NOTEBOOKS["05"], "out.ipynb", "-p", "profile", "smoke"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    (lab,) = tmp_path.glob("papermill_runs/*/lab")
    pd.testing.assert_frame_equal(model1(lab), model1(smoke[0]), check_exact=True)


@pytest.mark.parametrize("number", NOTEBOOKS)
def test_every_parameter_is_passed_on_and_none_is_reused_as_a_variable(number):
    cells = [cell for cell in json.loads(NOTEBOOKS[number].read_bytes())["cells"] if cell["cell_type"] == "code"]
    first, *rest = (ast.parse("".join(cell["source"])) for cell in cells)
    assert cells[0]["metadata"]["tags"] == ["parameters"]
    nodes = [
        node for tree in rest for line in tree.body if not isinstance(line, ast.FunctionDef) for node in ast.walk(line)
    ]
    (opening,) = (node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("open_run"))
    parameters = {line.targets[0].id for line in first.body}
    assert {each.arg for each in opening.keywords if each.arg == each.value.id} | {opening.args[0].id} == parameters
    assert not parameters & {
        node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    }


@pytest.mark.parametrize("number", ["03", "04", "09"])
def test_the_steps_done_by_hand_agree_with_the_helpers(smoke, number):
    prose = "".join(
        "".join(each.get("data", {}).get("text/markdown", "")) for each in outputs(smoke[0] / NOTEBOOKS[number].name)
    )
    (difference,) = re.findall(r"\de[-+]\d\d", prose)
    assert float(difference) < 1e-5


def test_only_what_was_typed_is_injected(smoke):
    injected = json.loads((smoke[0] / NOTEBOOKS["05"].name).read_bytes())["metadata"]["papermill"]["parameters"]
    assert injected == {"profile": "smoke", "command_line": {"profile": "smoke", "out": str(smoke[0])}}


def test_a_run_keeps_others_out_and_finishes_the_same_after_a_kill(tbm, smoke, tmp_path):
    arguments = ["run", "--profile", "smoke", "--only", "05", "--out", "run"]
    first = subprocess.Popen([sys.executable, "-m", "tbm_helpers", *arguments], cwd=tmp_path, start_new_session=True)
    while not list(tmp_path.glob(".tbm_store/fits/*.lock")):
        assert first.poll() is None
        time.sleep(0.05)
    os.killpg(first.pid, signal.SIGSTOP)
    second = tbm(*arguments, cwd=tmp_path)
    os.killpg(first.pid, signal.SIGKILL)
    first.wait()
    assert (second.returncode, "is using it" in second.stderr) == (2, True)
    assert tbm(*arguments, cwd=tmp_path).returncode == 0
    pd.testing.assert_frame_equal(model1(tmp_path / "run"), model1(smoke[0]), check_exact=True)


@pytest.mark.parametrize(("cell", "cause"), [("1 / 0", "\n\n1 / 0"), ("import os; os._exit(1)", " its kernel was")])
def test_a_failure_names_the_notebook_and_the_cell(tbm, tmp_path, cell, cause):
    assert tbm("init", ".", cwd=tmp_path).returncode == 0
    path = tmp_path / "notebooks" / NOTEBOOKS["00"].name
    notebook = json.loads(path.read_bytes())
    notebook["cells"][2]["source"] = cell
    path.write_text(json.dumps(notebook))
    failed = tbm("run", "--profile", "smoke", "--only", "0,1", cwd=tmp_path)
    assert failed.returncode == 1
    assert f"00_start_here.ipynb stopped in cell [3]:{cause}" in failed.stderr
    assert "Traceback" not in failed.stderr
    assert "has been changed" in tbm("init", ".", cwd=tmp_path).stderr
