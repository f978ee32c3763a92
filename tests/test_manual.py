"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from tbm_helpers import load_cohort, simulate_cohort

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (name, anchor)


def test_the_nilearn_and_scikit_learn_examples_find_the_simulated_disease(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    cohort = load_cohort(simulate_cohort("maps", 60, voxel_mm=6, effect=2))
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text("utf-8"), re.DOTALL):
        exec(example, {})
    assert np.median(nib.load("AD_vs_CN_z.nii.gz").get_fdata()[cohort.atlas.mask("hippocampus")]) < -2
    assert float(capsys.readouterr().out.split()[-1]) > 0.45
