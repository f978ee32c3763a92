"""From a notebook's parameters to its run."""

from collections.abc import Mapping
from contextlib import chdir
from typing import Any

from tbm_helpers.learning.training.devices import leave_gpus_to_workers
from tbm_helpers.run.experiment import Run
from tbm_helpers.run.folder import LAB, RunFolder, project_folder
from tbm_helpers.run.maps import open_folder
from tbm_helpers.run.results import Results
from tbm_helpers.settings import Machine, Settings, Source, without_none


def open_run(command_line: Mapping[str, Any] | None = None, /, **parameters: Any) -> Run:
    """Open the run that these parameters describe. Any name from `tbm parameters` may be given; None is its default.

    `command_line` holds what was typed after `tbm run`, which wins. With `out`, results go to that folder, and a run
    that is already there supplies the cohort and any setting not given. Without it, they go to the `lab` folder of the
    cohort's default run, where attempts with other settings can be compared.
    """
    typed = dict(command_line or {})
    with chdir(project_folder()):
        checked = Settings(**parameters | typed)
    given = checked.model_dump(mode="json", include=set(without_none(parameters) | typed))
    of_cohort = {*Source.model_fields, *Machine.model_fields, "weights"}
    source = {name: value for name, value in given.items() if name in of_cohort}
    if checked.out is None:
        source |= {"profile": checked.profile, "seed": None if checked.data else checked.seed}
    elif (home := RunFolder.holding(checked.out)).started:
        given, source = home.chosen | given, home.chosen | source | {"out": home.folder}
    else:
        source = given
    cohort_settings = Settings(**source)
    home, inspection = open_folder(cohort_settings)
    results = Results(checked.out or home.folder / LAB)
    passed_on = {name: value for name, value in given.items() if name in {*of_cohort, "profile", "seed", *typed}}
    leave_gpus_to_workers()
    return Run(
        given, passed_on, list(parameters | given), cohort_settings, home, results, inspection, headless=bool(typed)
    )
