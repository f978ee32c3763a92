"""The `tbm` command as a user meets it: seconds, and the peak memory of all of its processes together.

python benchmarks/series.py start            `tbm --help` and `import tbm_helpers`
python benchmarks/series.py run [OPTION...]  `tbm run` with these options, and then again with nothing changed
python benchmarks/series.py scale            30 simulated people against 300
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil

TBM = [sys.executable, "-m", "tbm_helpers"]


def measure(label: str, command: list[str], show: bool = False) -> float:
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(command, stdout=None if show else subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
        time.sleep(min(0.25, (time.perf_counter() - start) / 50))
    if process.returncode:
        sys.exit(f"{label} failed")
    seconds = time.perf_counter() - start
    print(f"{label}: {seconds:.2f} s, {peak / 1e9:.2f} GB", flush=True)
    return seconds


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
            seconds[name, people] = measure(f"tbm {name}, {people} people", [*TBM, name, *options])
    print({name: round(seconds[name, "300"] / seconds[name, "30"], 1) for name in commands})


if __name__ == "__main__":
    what, *options = sys.argv[1:] or [""]
    with tempfile.TemporaryDirectory() as scratch:
        if what == "start":
            measure("tbm --help", [*TBM, "--help"])
            measure("import tbm_helpers", [sys.executable, "-c", "import tbm_helpers"])
        elif what == "run":
            measure("first run", [*TBM, "run", "--out", f"{scratch}/run", *options], show=True)
            measure("rerun", [*TBM, "run", "--out", f"{scratch}/run", *options])
        elif what == "scale":
            scale(scratch)
        else:
            sys.exit(__doc__)
