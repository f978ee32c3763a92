"""Build discs in OASIS-1's layout from T1 scans of your own, and serve them on this machine.

    python benchmarks/mock_oasis.py SCAN... [--discs 2] [--minutes 30]

The ids, ages and ratings are invented. Each download is cut once, half way, to show that it resumes.
"""

import argparse
import io
import re
import tarfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import nibabel as nib
import numpy as np
from isal import igzip
from nibabel.orientations import axcodes2ornt, io_orientation, ornt_transform


def twelve_bit(path: str) -> nib.Nifti1Image:
    """The discs hold whole numbers, so a scan that runs from 0 to 1 would come out blank."""
    data = (scan := nib.load(path)).get_fdata(dtype="f4")
    return nib.Nifti1Image(data * (4095 / data.max()), scan.affine)


def analyze(name: str, scan: nib.Nifti1Image, axes: str) -> dict[str, bytes]:
    """A big-endian pair with a fourth axis of one, whose header says nothing of its orientation."""
    stored = scan.as_reoriented(ornt_transform(io_orientation(scan.affine), axcodes2ornt(axes)))
    header = nib.AnalyzeHeader(endianness=">")
    header.set_data_dtype(">i2")
    header.set_data_shape((*stored.shape, 1))
    header.set_zooms((*stored.header.get_zooms()[:3], 1))
    return {f"{name}.hdr": header.binaryblock, f"{name}.img": np.asarray(stored.dataobj).astype(">i2").tobytes("F")}


def session(number: int, scan: nib.Nifti1Image, age: int, cdr: str) -> dict[str, bytes]:
    name = f"OAS1_{9000 + number}_MR1"
    average, atlas = f"{name}_mpr_n4_anon", f"{name}_mpr_n4_anon_111_t88"
    small = scan.slicer[::2, ::2, ::2]
    labels = nib.Nifti1Image(np.digitize(small.dataobj, [1, 500, 1000]).astype("i2"), small.affine)
    facts = {
        "SESSION ID": name,
        "AGE": age,
        "M/F": "Female" if number % 3 else "Male",
        "CDR": cdr,
        "MMSE": 30 - number % 7,
    }
    files = analyze(f"FSL_SEG/{atlas}_masked_gfc_fseg", labels, "LAS")
    files |= analyze(f"PROCESSED/MPRAGE/SUBJ_111/{average}_sbj_111", scan, "ASL")
    files |= analyze(f"PROCESSED/MPRAGE/T88_111/{atlas}_gfc", small, "LAS")
    files |= analyze(f"RAW/{name}_mpr-1_anon", small, "ASL")
    files[f"{name}.txt"] = "".join(f"{key + ':':<14}{value}\n" for key, value in facts.items()).encode()
    return {f"{name}/{inner}": content for inner, content in files.items()}


def pack(files: Mapping[str, bytes]) -> bytes:
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return igzip.compress(stream.getvalue(), 1)


def make_discs(sessions: Sequence[Mapping[str, bytes]], count: int) -> dict[str, dict[str, bytes]]:
    """The files of each disc, by the name of its archive."""
    return {
        f"oasis_cross-sectional_disc{disc}.tar.gz": {
            f"disc{disc}/{name}": content for files in sessions[disc - 1 :: count] for name, content in files.items()
        }
        for disc in range(1, count + 1)
    }


@contextmanager
def serving(archives: Mapping[str, bytes], ranges: bool = True) -> Iterator[tuple[str, list[tuple[str, int]]]]:
    """Yield the server's address, and a list that fills with each request's file and first byte."""
    asked: list[tuple[str, int]] = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            name = self.path.lstrip("/")
            start = int(re.sub(r"\D", "", self.headers.get("Range", "0"))) * ranges
            first_time = name not in dict(asked)
            asked.append((name, start))
            if name not in archives:
                return self.send_error(404)
            rest = archives[name][start:]
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(rest)))
            self.end_headers()
            self.wfile.write(rest[: len(rest) // 2] if first_time else rest)

        def log_message(self, *_: object) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scans", nargs="+")
    parser.add_argument("--discs", type=int, default=2)
    parser.add_argument("--minutes", type=float, default=30)
    given = parser.parse_args()
    # The first person is too young to be kept.
    people = [session(n, twelve_bit(path), 65 + n if n else 40, "01"[n % 2]) for n, path in enumerate(given.scans)]
    with serving({name: pack(files) for name, files in make_discs(people, given.discs).items()}) as (url, _):
        print(f"TBM_OASIS_URL={url} tbm run --data oasis -p discs {given.discs}", flush=True)
        time.sleep(60 * given.minutes)
