"""What each `tbm` command does. Each imports only what it uses, to start quickly."""

import json
from argparse import Namespace
from pathlib import Path
from typing import Any

from tbm_helpers.errors import InputError, printable
from tbm_helpers.run.folder import project_folder
from tbm_helpers.settings import PROFILES, Settings
from tbm_helpers.storage import atomic, digest, read_own_table, write_table


def _given(arguments: Namespace, *skip: str) -> dict[str, Any]:
    """The -p pairs, and the options that are parameters too."""
    options = {name: value for name, value in vars(arguments).items() if name in Settings.model_fields}
    given = {name: value for name, value in options.items() if value is not None and name not in skip}
    for name, value in arguments.p:
        if given.setdefault(name, value) != value:
            raise InputError(f"{name} is set twice, to {given[name]!r} and to {value!r}. Keep one.")
    return given


def _default_picture(*about: Any) -> Path:
    return project_folder() / "papermill_runs" / "checks" / f"{digest(*about)}.png"


def run(arguments: Namespace) -> None:
    from tbm_helpers.run.series import run_series

    folder = run_series(_given(arguments), arguments.only)
    from tbm_helpers.views.scores import headline  # only now, so that bad input is refused without loading it

    if (folder / "results.csv").exists() and len(table := headline(results := read_own_table(folder / "results.csv"))):
        print(
            f"\nSlice-level accuracy with 95% intervals, on {results.data.iloc[0]}. "
            "The split by subject is the result.\n"
        )
        print(table.to_string(index=False), end="\n\n")
        for note, rows in results[results.model.isin(table.model)].groupby("note", sort=False):
            print(f"{', '.join(rows.model.unique())}: {note}")
    print(f"\nNotebooks, figures and tables are in {folder}")
    if (folder / "report.html").exists():
        print(f"Start with {folder / 'report.html'}")


def check(arguments: Namespace) -> None:
    from tbm_helpers.data.loading import inspect_cohort
    from tbm_helpers.learning.slices import plan_slices
    from tbm_helpers.views.plots.cohort import plot_contact_sheet

    settings = Settings(**_given(arguments))
    found = inspect_cohort(str(settings.data), settings.labels, settings.reading)
    extra = {}
    if not found.problems and found.kind != "t1":
        cohort = found.cohort()
        sheet = arguments.picture or _default_picture(found.fingerprint)
        extra = {"slices": plan_slices(cohort, settings.view, **settings.slicing).note, "contact_sheet": str(sheet)}
        with atomic(sheet) as partial:
            plot_contact_sheet(cohort).savefig(partial, dpi=110)
    report = f"{found.report(extra['slices'])}\nContact sheet: {sheet}" if extra else found.report()
    print(json.dumps(found.to_json() | extra, indent=2) if arguments.json else report, flush=True)
    found.require_sound()


def simulate(arguments: Namespace) -> None:
    from tbm_helpers.run.maps import simulate_maps

    settings = Settings(**_given(arguments))
    simulate_maps(settings, Path(arguments.out))
    print(f"Wrote {settings.subjects} simulated people to {arguments.out}")


def slices(arguments: Namespace) -> None:
    from tbm_helpers.data.files.layouts import require_apart
    from tbm_helpers.data.loading import load_cohort
    from tbm_helpers.learning.export import export_slices
    from tbm_helpers.learning.slices import plan_slices

    settings = Settings(**_given(arguments))
    require_apart(Path(arguments.out), str(settings.data))
    cohort = load_cohort(str(settings.data), settings.labels, settings.reading)
    recipe = plan_slices(cohort, settings.view, **settings.slicing)
    index = export_slices(cohort, recipe, Path(arguments.out), **settings.splitting)
    print(f"Wrote {len(index)} slices of {cohort.origin} and index.csv to {arguments.out}\n{recipe.note}")
    print(printable(f"- {line}" for line in cohort.account))


def jacobian(arguments: Namespace) -> None:
    settings, out = Settings(**_given(arguments, "labels")), Path(arguments.out)
    if bool(arguments.scans) == bool(arguments.warp):
        raise InputError("Give either T1 scans, or --warp with one displacement field.")
    if arguments.scans and (arguments.convention or arguments.direction):
        raise InputError("--convention and --direction describe a --warp. Leave them out for T1 scans.")
    if arguments.warp:
        from tbm_helpers.morphometry.warps import warp_jacobian

        if not out.name.endswith((".nii", ".nii.gz")) or out.exists():
            raise InputError(f"{out}: --out must be a new file whose name ends in .nii or .nii.gz.")
        with atomic(out) as partial:
            warp_jacobian(arguments.warp, arguments.convention, arguments.direction).to_filename(partial)
    else:
        from tbm_helpers.data.files.layouts import require_apart
        from tbm_helpers.learning.training.pool import cluster
        from tbm_helpers.morphometry.registration.batch import make_maps
        from tbm_helpers.morphometry.registration.scans import scans_from_paths

        for folder in arguments.scans if "derivatives" not in out.parts else ():  # BIDS' own place for maps
            require_apart(out, folder)
        scans = scans_from_paths(arguments.scans, arguments.labels, settings.reading)
        print(printable(scans.attrs["account"]), flush=True)
        with cluster(settings):
            qc = make_maps(
                scans, out, settings.template, settings.seed, settings.jobs, orientation=settings.orientation, add=True
            )
        for row in qc.fillna({"note": ""}).query("reason != '' or note != ''").itertuples():
            print(f"{row.scan}: {row.note}" if row.passed else f"{row.scan} is left out: {row.reason}")
        print(f"{qc.passed.sum()} of {len(qc)} scans are in the cohort. Check them by eye in {out / 'qc.html'}")
    print(f"Wrote {out}")


def predict(arguments: Namespace) -> None:
    from tbm_helpers.learning.evaluation.outside import score_outside
    from tbm_helpers.prediction import predict_scans, require_replaceable, summary
    from tbm_helpers.views import scores

    settings, out = Settings(**_given(arguments, "out", "labels")), Path(arguments.out)
    scored = out.with_stem(f"{out.stem}_scores")
    for path in [out, scored] if arguments.labels else [out]:
        require_replaceable(path)
    choices = {"labels": arguments.labels, "model": arguments.model, "pages": arguments.pages}
    table = predict_scans(arguments.run, arguments.scans, settings.reading, settings.jobs, **choices)
    write_table(out, table)
    print(f"{summary(table)}\nWrote {out}" + f" and a page for each scan in {arguments.pages}" * bool(arguments.pages))
    if arguments.labels:
        scored.unlink(missing_ok=True)  # it belongs to the predictions that were just replaced
        results = score_outside(table, arguments.model, settings.bootstraps, settings.seed)
        write_table(scored, results.assign(notice=table.notice.max()))
        print(f"\n{results.note[0]} Subject-level scores, with 95% intervals:\n")
        for part in (scores.summary(results), scores.per_class(results, "subject"), scores.pairs(results)):
            print(
                part.drop(columns=["split", "level", scores.SEEN], errors="ignore").to_string(index=False), end="\n\n"
            )
        print(f"Wrote {scored}")


def compare(arguments: Namespace) -> None:
    from tbm_helpers.run.comparing import compare_runs
    from tbm_helpers.views.plots.performance import plot_ranking
    from tbm_helpers.views.scores import side_by_side

    settings, results = compare_runs(arguments.runs)
    picture = arguments.picture or _default_picture([run.resolve() for run in arguments.runs])
    origin, models = " and ".join(results.data.unique()), results[~results.model.str.endswith("largest_class")]
    with atomic(picture) as partial:
        plot_ranking(models, origin, hue="run").savefig(partial, dpi=110)
    print(f"Settings that differ:\n\n{settings.to_string()}" if len(settings) else "No recorded setting differs.")
    print(f"\nScores with 95% intervals, on {origin}:\n")
    print(side_by_side(results).to_string())
    print(f"\nChoosing the best of these runs by its test score would overstate that score.\nWrote {picture}")


def init(arguments: Namespace) -> None:
    from tbm_helpers.run.series import copy_series

    copies = copy_series(arguments.folder)
    print(
        f"Wrote {len(copies)} notebooks to {copies[0].parent}. In {arguments.folder}, try `tbm run` or `jupyter lab`."
    )


def parameters(_: Namespace) -> None:
    for name, field in Settings.model_fields.items():
        defaults = [
            repr(field.default),
            *(f"{key}: {values[name]!r}" for key, values in PROFILES.items() if name in values),
        ]
        print(f"{name:20} {field.description} ({'; '.join(defaults)})")
