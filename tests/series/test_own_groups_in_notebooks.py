import pandas as pd

from tbm_helpers.storage import read_own_table


def test_notebooks_run_on_groups_with_the_users_own_names(tbm, simulated, tmp_path):
    names = {"CN": "well", "MCI": "0.5", "AD": "A+ ill"}
    table = simulated.scans[["participant_id", "path"]].assign(group=simulated.scans.diagnosis.map(names))
    table.to_csv(tmp_path / "people.csv", index=False)
    options = ["--profile", "smoke", "--only", "01,03,05", "--out", "run", "-p", "groups", ",".join(names.values())]
    finished = tbm("run", "--data", "people.csv", *options, cwd=tmp_path)
    assert finished.returncode == 0, finished.stderr
    predictions = read_own_table(tmp_path / "run" / "predictions.csv")
    assert list(predictions.filter(regex="^p_").columns) == ["p_well", "p_0.5", "p_A+ ill"]
    assert set(predictions.diagnosis) == set(names.values())
    assert list(pd.read_csv(tmp_path / "run" / "tables" / "table_1.csv").group[:3]) == list(names.values())
