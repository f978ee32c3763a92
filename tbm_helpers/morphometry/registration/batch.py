"""From a table of T1 scans to a cohort folder of Jacobian maps."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from joblib import Parallel, delayed

from tbm_helpers import storage
from tbm_helpers.data.files import archives
from tbm_helpers.data.files.archives import READERS
from tbm_helpers.data.files.headers import parts, read_header
from tbm_helpers.data.files.volumes import hash_stored, read_stored, read_volume
from tbm_helpers.data.loading import UNORIENTED_NOTE
from tbm_helpers.errors import InputError
from tbm_helpers.morphometry.registration.building import Builder
from tbm_helpers.morphometry.registration.chain import register
from tbm_helpers.morphometry.registration.edits import Edits
from tbm_helpers.morphometry.registration.folder import PERSON, MapFolder, Record, write_registration
from tbm_helpers.morphometry.registration.template import Template, require_current, stored_template
from tbm_helpers.morphometry.registration.workers import Failure, each
from tbm_helpers.progress import progress
from tbm_helpers.store import Store


def make_maps(
    scans: pd.DataFrame,
    out: Path,
    template: str | Path | Template = "auto",
    seed: int = 0,
    jobs: int | None = None,
    *,
    orientation: str = "header",
    notes: Sequence[str] = (),
    add: bool = False,
    store: Store | None = None,
) -> pd.DataFrame:
    """Register `scans`, write the cohort folder `out`, and return the QC table, with a row for each scan.

    `template` is `auto`, `mni`, `study` or a file; `seed` draws a study template's members. Maps in `out` are reused
    where the scan's content and the template are the same. With `add`, other scans that were registered to this
    template earlier stay in the cohort, and `auto` keeps the folder's template.
    `notes` go into `cohort.json`. Registrations and templates are kept in `store`, by default one inside `out`.
    """
    _check(scans)
    folder = MapFolder(Path(out))
    folder.claim()
    store = store or Store(folder.state)
    with storage.locked(folder.state / "lock"):
        edits = Edits.gather(folder.root, folder.state, folder.records())
        records = _identify(scans, folder.records(), orientation)
        if add:
            _join(folder, records)
        keys = [records[scan].get("key") for scan in scans.scan]
        readable = scans.reindex(columns=[*PERSON, "path"]).assign(key=keys).dropna(subset="key")
        if readable.empty:
            raise InputError(records[scans.scan.iloc[0]]["qc"]["reason"])
        if add and (own := _own_template(folder, records)) and template == "auto":
            template = own
        reference = Builder(store, orientation, jobs).choose(template, readable, seed)
        target = stored_template(reference)
        records = _resume(folder, records, target.key, add)
        folder.install(reference)
        todo = {row.scan: row.path for row in readable.itertuples() if "qc" not in records[row.scan]}
        tasks = {scan: (path, orientation, reference, store, folder, records[scan]) for scan, path in todo.items()}
        doing = f"Registering to {target.name}"
        for scan, result in progress(each(_map_scan, tasks, jobs), doing=doing, unit="scans", total=len(tasks)):
            records[scan] |= {"qc": {"reason": result.reason}} if isinstance(result, Failure) else result
        unoriented = [UNORIENTED_NOTE for record in records.values() if record.get("unoriented")]
        qc = folder.write_tables(records, edits, target, list(dict.fromkeys([*notes, *unoriented])))
    if not qc.passed.any():
        raise InputError(f"No scan could be registered (see {folder.root / 'qc.html'}). {qc.scan[0]}: {qc.reason[0]}")
    return qc


def _check(scans: pd.DataFrame) -> None:
    if scans.empty:
        raise InputError("There are no scans to register. Give T1 scans, or a folder of them.")
    for scan, repeated in zip(scans.scan, scans.scan.str.casefold().duplicated(), strict=True):
        if repeated or not re.fullmatch(r"\w[\w.\-]*", scan):
            raise InputError(f"The scan name {scan!r} is repeated, or cannot be a file's name. Rename the scan.")


def _identify(scans: pd.DataFrame, earlier: dict[str, Record], orientation: str) -> dict[str, Record]:
    """A new record for each scan: who it is, and a key for its content, or else why it cannot be read."""

    def content(scan: str, path: str) -> Record:
        try:
            header = read_header(path, orientation)
            stamp = storage.digest(path, orientation, [archives.stamp(part) for part in parts(path).values()])
            known = earlier.get(scan, {})
            if known.get("stamp") == stamp:
                key = known["key"]
            else:
                key = storage.digest(hash_stored(read_stored(header), header), header.affine.tolist())
        except InputError as error:
            return {"qc": {"reason": str(error)}}
        return {"stamp": stamp, "key": key, "path": path, "unoriented": not header.oriented}

    contents = Parallel(READERS, require="sharedmem")(
        delayed(content)(row.scan, str(row.path)) for row in scans.itertuples()
    )
    columns = [*PERSON, *scans.columns.drop([*PERSON, "path", "in_template"], errors="ignore")]
    people = json.loads(scans.reindex(columns=columns).to_json(orient="records"))
    return {person["scan"]: found | {"person": person} for person, found in zip(people, contents, strict=True)}


def _join(folder: MapFolder, wanted: dict[str, Record]) -> None:
    """Before adding to a folder: keep the labels that it has, and let no scan take another's name."""
    for scan, record in folder.records().items():
        new = wanted.get(scan, {})
        if "key" in new and new["key"] != record["key"] and new["path"] != record["path"]:
            raise InputError(
                f"{new['path']}: {folder.root} already has a scan called {scan}, from {record['path']}. "
                "Rename this one, give both in one command, or choose another --out."
            )
        if new and not new["person"]["diagnosis"]:
            new["person"] = record["person"]


def _own_template(folder: MapFolder, wanted: dict[str, Record]) -> Path | None:
    """The template that the folder's maps are on, or None if they are an older version's and are all to be replaced."""
    reference = folder.root / "reference"
    if not (reference / "template.json").exists():
        return None
    try:
        require_current(reference)
    except InputError:
        if {*folder.records()} - {*wanted}:
            raise
        return None
    return reference / "template.nii.gz"


def _resume(folder: MapFolder, wanted: dict[str, Record], template: str, add: bool) -> dict[str, Record]:
    """The cohort's records, with earlier results where they still hold. Every other map is withdrawn."""
    earlier = folder.records()
    valid = {
        scan: record
        for scan, record in earlier.items()
        if record["template"] == template
        and (record["key"] == wanted[scan].get("key") if scan in wanted else add)
        and folder.holds(scan, record)
    }
    stale = {*earlier, *wanted} - {*valid}
    if any(scan in earlier or "key" in wanted[scan] for scan in stale):
        folder.withdraw_tables()
    for scan in stale:
        folder.withdraw(scan)
    records = {scan: record for scan, record in valid.items() if scan not in wanted}
    for scan, record in wanted.items():
        records[scan] = valid.get(scan, {}) | record | {"template": template}
        if scan in valid and records[scan] != valid[scan]:
            folder.remember(scan, records[scan])
    return records


def _map_scan(path: str, orientation: str, reference: Path, store: Store, folder: MapFolder, record: Record) -> Record:
    def make(into: Path) -> None:
        scan = read_volume(path, orientation)
        try:
            write_registration(into, register(scan, stored_template(reference)))
        except InputError as error:
            storage.write_json(into / "result.json", {"qc": {"reason": str(error)}})

    scan = record["person"]["scan"]
    result = folder.adopt(scan, store.keep("registrations", (record["key"], record["template"]), make))
    folder.remember(scan, record | result)
    return result
