"""The `tbm` command: its arguments, and errors as messages. The work is in `commands`, loaded after parsing."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from tbm_helpers import __version__
from tbm_helpers.errors import InputError, NotebookError


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="tbm", description="Tensor-based morphometry and Alzheimer's disease.")
    top.add_argument("--version", action="version", version=__version__)
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, about: str, parameters: bool = True) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=about, description=about)
        if parameters:
            about = "set a parameter; `tbm parameters` lists them"
            added.add_argument("-p", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), help=about)
        return added

    def cohort(added: argparse.ArgumentParser, required: bool = True) -> None:
        added.add_argument(
            "--data", required=required, metavar="PATH", help="a folder, a zip, a table, oasis or oasis-vbm"
        )
        added.add_argument("--labels", metavar="FILE", help="the diagnoses, unless the folder has participants.tsv")

    def picture(added: argparse.ArgumentParser, what: str) -> None:
        added.add_argument(
            "--picture", type=_picture, metavar="FILE.png", help=f"{what}; default: in papermill_runs/checks"
        )

    run = command("run", "Execute the notebooks on your data, or on a simulated cohort.")
    cohort(run, required=False)
    run.add_argument("--profile", choices=["smoke", "demo", "full", "paper"], help="default: demo, or full with --data")
    run.add_argument("--out", metavar="DIR", help="default: a folder in papermill_runs named by the settings")
    run.add_argument("--only", metavar="05,06", help="the notebooks to execute")

    check = command("check", "Report on a cohort and every bad file in it, before any training.")
    cohort(check)
    check.add_argument("--json", action="store_true", help="print the report as JSON")
    picture(check, "the contact sheet")

    compare = command("compare", "List the settings in which runs differ, and their scores.", parameters=False)
    compare.add_argument("runs", nargs="+", type=Path, metavar="RUN")
    picture(compare, "the plot of the scores")

    simulate = command("simulate", "Write a simulated cohort.")
    simulate.add_argument("--out", required=True, metavar="DIR")
    simulate.add_argument("--subjects", metavar="N", help="default: 170")
    simulate.add_argument("--seed", metavar="N")

    slices = command("slices", "Export the paper's slices as PNG files in class folders, with an index.")
    cohort(slices)
    slices.add_argument("--out", required=True, metavar="DIR")
    slices.add_argument("--view", choices=["axial", "medial", "coronal"], help="default: axial")

    jacobian = command("jacobian", "Make Jacobian maps from T1 scans, or from one displacement field.")
    jacobian.add_argument("scans", nargs="*", type=Path, metavar="SCAN_OR_FOLDER")
    jacobian.add_argument("--out", required=True, help="a folder for scans, or a file for --warp")
    jacobian.add_argument("--template", metavar="auto|mni|study|FILE")
    jacobian.add_argument("--labels", metavar="FILE")
    jacobian.add_argument("--warp", type=Path, metavar="FILE", help="an ANTs, FSL or MRtrix warp")
    jacobian.add_argument("--convention", choices=["ants", "fsl", "mrtrix"], help="the tool that wrote the warp")
    about = "a forward warp resamples the scan onto the template"
    jacobian.add_argument("--direction", choices=["forward", "inverse"], help=about)

    predict = command("predict", "Apply a finished run to new maps or T1 scans. For research, not diagnosis.")
    predict.add_argument("scans", nargs="+", type=Path, metavar="SCAN")
    predict.add_argument("--run", required=True, type=Path, metavar="DIR")
    predict.add_argument("--out", required=True, metavar="FILE.csv")
    predict.add_argument("--labels", metavar="FILE", help="the scans' diagnoses: also score the predictions")
    predict.add_argument("--model", default="recommended", metavar="NAME", help="a network, such as model2")
    predict.add_argument("--pages", metavar="DIR", help="also draw a page for each scan, with its volumes' centiles")

    command("init", "Copy the notebooks into a folder of your own.", parameters=False).add_argument("folder", type=Path)
    command("parameters", "List every parameter that -p takes.", parameters=False)
    return top


def _picture(name: str) -> Path:
    if not name.lower().endswith((".png", ".pdf")):
        raise InputError(f"{name}: this is a picture. End its name in .png or .pdf.")
    return Path(name)


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = parser().parse_args(argv)
        from tbm_helpers.run import commands

        getattr(commands, arguments.command)(arguments)
    except InputError as error:
        return _fail(str(error), 2)
    except NotebookError as error:
        return _fail(str(error), 1)
    except OSError as error:
        return _fail(f"{error}. Check the path, its permissions and the free space, then run the same command.", 2)
    except KeyboardInterrupt:
        return _fail("stopped. The same command goes on from here.", 130)
    return 0


def _fail(message: str, code: int) -> int:
    print(f"tbm: {message}", file=sys.stderr)
    return code
