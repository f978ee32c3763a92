import json
import subprocess
import sys

import pandas as pd
import pytest

from tbm_helpers.errors import InputError
from tbm_helpers.run.cli import main
from tbm_helpers.run.opening import open_run
from tbm_helpers.settings import Settings
from tbm_helpers.storage import read_own_table, write_table


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def maps(tmp_path, capsys):
    assert main(["simulate", "--out", "maps", "--subjects", "15", "-p", "voxel_mm", "6"]) == 0
    capsys.readouterr()
    return tmp_path / "maps"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-p", "epoch", "3"], "Did you mean 'epochs'?"),
        (["-p", "epochs", "many"], "epochs can't be 'many'"),
        (["-p", "epochs", "0"], "epochs can't be '0'"),
        (["-p", "learning_rate", "nan"], "learning_rate can't be"),
        (["--profile", "demo", "-p", "profile", "full"], "set twice"),
        (["--only", "05,99"], "no notebook 99"),
        (["-p", "weights", "nowhere"], "no such folder"),
        (["--data", "nowhere"], "nowhere"),
        (["--labels", "labels.csv"], "without data"),
    ],
)
def test_a_mistake_exits_with_2_before_anything_is_written(arguments, message, tmp_path, capsys):
    assert main(["run", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_false_as_text_is_false_and_data_chooses_the_full_profile():
    assert Settings(class_weights="false").class_weights is False
    assert (Settings().profile, Settings(data="maps").profile) == ("demo", "full")


def test_a_simulated_folder_can_be_checked_and_sliced(maps, tmp_path, capsys):
    assert main(["check", "--data", "maps", "--json", "--picture", "sheet.png"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["subjects"], report["groups"]) == (15, {"CN": 5, "MCI": 5, "AD": 5})
    assert (tmp_path / "sheet.png").read_bytes().startswith(b"\x89PNG")
    assert main(["slices", "--data", "maps", "--out", "png", "--view", "medial"]) == 0
    assert len(list(tmp_path.glob("png/AD/*.png"))) == 15


def test_changed_data_get_a_new_folder_and_never_an_old_one(maps):
    first = open_run(data="maps").home.folder
    assert open_run(data="maps").home.folder == first
    one, two = sorted(maps.glob("*.nii.gz"))[:2]
    swapped = one.read_bytes(), two.read_bytes()
    one.write_bytes(swapped[1])
    two.write_bytes(swapped[0])
    assert open_run(data="maps").home.folder != first
    with pytest.raises(InputError, match="other data"):
        open_run(data="maps", out=first)


def test_a_folder_of_other_files_is_not_taken_for_a_run(maps):
    with pytest.raises(InputError, match="not a run's"):
        open_run(out=maps)


def test_text_stays_text_in_a_spreadsheet_and_reads_back(tmp_path):
    table = pd.DataFrame({"participant_id": ["=1+1", "007", "'@a", "NA"], "labels": "true", "value": -1.5})
    write_table(tmp_path / "t.csv", table)
    assert (tmp_path / "t.csv").read_text().splitlines()[1] == "'=1+1,true,-1.5"
    pd.testing.assert_frame_equal(read_own_table(tmp_path / "t.csv"), table)


@pytest.mark.parametrize(
    ("module", "heavy"), [("run.cli", "numpy"), ("run.opening", "tensorflow"), ("run.opening", "SimpleITK")]
)
def test_heavy_libraries_load_only_when_used(module, heavy):
    subprocess.run(
        [sys.executable, "-c", f"import sys, tbm_helpers.{module}; assert {heavy!r} not in sys.modules"], check=True
    )


@pytest.mark.parametrize("command", [["run", "--data"], ["slices", "--data"], ["jacobian"]])
def test_an_output_folder_inside_the_data_is_refused(command, maps, capsys):
    assert main([*command, "maps", "--out", "maps/results"]) == 2
    assert "inside the data" in capsys.readouterr().err
    assert not (maps / "results").exists()


def test_a_folder_called_oasis_is_read_and_nothing_is_downloaded(tmp_path):
    assert Settings(data="oasis").data == "oasis"
    (tmp_path / "oasis").mkdir()
    assert Settings(data="oasis").data == str(tmp_path / "oasis")
