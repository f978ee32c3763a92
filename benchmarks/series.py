"""The `tbm` command as a user meets it: seconds, the cores' load, and the peak memory of all of its processes.

python benchmarks/series.py start                        `tbm --help` and `import tbm_helpers`
python benchmarks/series.py run [OPTION...]              `tbm run` with these options, and again with nothing changed
python benchmarks/series.py against OTHER_TBM [MAPS]     the demo in float32, and `full` on MAPS, beside another version
python benchmarks/series.py scale                        30 simulated people against 300

Memory is the sum of the proportional set sizes, which counts a page that processes share only once. It needs Linux.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil

TBM = [sys.executable, "-m", "tbm_helpers"]
SAMPLE_SECONDS = 2  # reading a process's memory map is not free


def measure(label: str, command: list[str], folder: str) -> float:
    start, peak = time.perf_counter(), 0
    psutil.cpu_percent()
    process = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_full_info().pss for each in (process, *process.children(recursive=True))))
        with suppress(psutil.TimeoutExpired):
            process.wait(min(SAMPLE_SECONDS, (time.perf_counter() - start) / 10))
    seconds = time.perf_counter() - start
    if process.wait():
        sys.exit(f"{label} failed. Run it by itself to see why: {' '.join(command)}")
    print(f"{label}: {seconds:.2f} s, {peak / 1e9:.2f} GB, cores {psutil.cpu_percent():.0f}% busy", flush=True)
    return seconds


def seconds_in_epochs(histories: list[Path]) -> tuple[float, float]:
    """Summed over the fits, and with overlapping fits counted once. A history is written as its last epoch ends."""
    fits = [(path.stat().st_mtime, pd.read_csv(path).seconds.sum()) for path in histories]
    covered, reached = 0.0, 0.0
    for start, end in sorted((end - seconds, end) for end, seconds in fits):
        covered += max(0, end - max(start, reached))
        reached = max(reached, end)
    return sum(seconds for _, seconds in fits), covered


def run(label: str, tbm: list[str], options: list[str], folder: str) -> float:
    out = Path(tempfile.mkdtemp(dir=folder), "run")  # with a store of its own
    command = [*tbm, "run", "--out", str(out), *options]
    seconds = measure(label, command, folder)
    size = sum(path.stat().st_size for path in out.parent.rglob("*") if path.is_file())
    print(f"  {size / 1e9:.2f} GB on disk", flush=True)
    if histories := list(out.parent.glob(".tbm_store/fits/*/history.csv")):
        in_all, in_any = seconds_in_epochs(histories)
        print(f"  some network was in an epoch for {in_any / seconds:.0%} of the time", flush=True)
        print(f"  epochs took {in_all / psutil.cpu_count() / seconds:.0%} of the cores' time", flush=True)
    measure("  again, with nothing changed", command, folder)
    return seconds


def against(other: str, maps: list[str], folder: str) -> None:
    cases = {"demo": ["-p", "precision", "float32"]}
    if maps:
        cases["full"] = ["--data", str(Path(maps[0]).absolute())]
    for name, options in cases.items():
        ours = run(f"{name}, this version", TBM, options, folder)
        theirs = run(f"{name}, the other", [other], options, folder)
        print(f"{name}: {theirs / ours:.2f} times as fast", flush=True)


def scale(folder: str) -> None:
    seconds = {}
    for people in ("30", "300"):
        maps = f"{folder}/maps{people}"
        commands = {
            "simulate": ["--out", maps, "--subjects", people],
            "check": ["--data", maps, "--picture", f"{folder}/sheet.png"],
            "slices": ["--data", maps, "--out", f"{folder}/png{people}"],
            "run": ["--data", maps, "--profile", "demo", "--out", f"{folder}/run{people}"],
            "predict": ["--run", f"{folder}/run{people}", maps, "--out", f"{folder}/scores.csv"],
        }
        for name, options in commands.items():
            seconds[name, people] = measure(f"tbm {name}, {people} people", [*TBM, name, *options], folder)
    print({name: round(seconds[name, "300"] / seconds[name, "30"], 1) for name in commands})


if __name__ == "__main__":
    what, *options = sys.argv[1:] or [""]
    with tempfile.TemporaryDirectory() as scratch:
        if what == "start":
            measure("tbm --help", [*TBM, "--help"], scratch)
            measure("import tbm_helpers", [sys.executable, "-c", "import tbm_helpers"], scratch)
        elif what == "run":
            paths = [str(Path(each).absolute()) if Path(each).exists() else each for each in options]
            run("tbm run", TBM, paths, scratch)
        elif what == "against" and options:
            against(options[0], options[1:], scratch)
        elif what == "scale":
            scale(scratch)
        else:
            sys.exit(__doc__)
