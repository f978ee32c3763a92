import re
from base64 import b64encode
from dataclasses import replace

import pandas as pd
import pytest

from tbm_helpers.errors import InputError
from tbm_helpers.storage import read_own_table, write_table
from tbm_helpers.views.report.page import write_report


def test_the_report_stands_alone_and_shows_no_single_person(smoke):
    folder = smoke[0]
    page = (folder / "report.html").read_text()
    assert all(address.startswith("data:image/png") for address in re.findall(r'(?:src|href)="([^"]*)', page))
    assert b64encode((folder / "figures/audit.png").read_bytes()).decode() in page
    private = list(folder.glob("figures/private/*.png"))
    assert private and not any(b64encode(path.read_bytes()).decode() in page for path in private)
    assert not any(person in page for person in set(read_own_table(folder / "predictions.csv").participant_id))
    assert folder.parents[1].name not in page
    for words in ("simulated", "not for diagnosis", "for 1 epochs with Adam", "mobilenet", "Medial slices fail"):
        assert words in page
    assert "are missing" not in page
    assert "Image files or series: 30 found, 30 used" in page


def test_every_figure_is_saved_as_png_and_pdf(smoke):
    pictures = list(smoke[0].glob("figures/**/*.png"))
    assert pictures and all(path.with_suffix(".pdf").read_bytes().startswith(b"%PDF") for path in pictures)


def test_a_users_text_stays_text(simulated, tmp_path):
    text = "<script>alert(1)</script>{{ 7 * 7 }}"
    cohort = replace(simulated, notes=(text,))
    write_table(tmp_path / "tables/t.csv", pd.DataFrame({text: [text], "data": ""}))
    write_report(tmp_path / "r.html", cohort, text, {text: {"tables/t.csv": text}}, text, [text])
    page = (tmp_path / "r.html").read_text()
    assert "<script" not in page and page.count("&lt;script&gt;alert(1)&lt;/script&gt;{{ 7 * 7 }}") == 8


@pytest.mark.parametrize("name", ["figures/private/one_map.png", "tables/private/left_out.csv", "predictions.csv"])
def test_a_file_about_single_people_is_refused(simulated, tmp_path, name):
    with pytest.raises(InputError, match="single people"):
        write_report(tmp_path / "r.html", simulated, "", {"Mine": {name: ""}}, "", [])
