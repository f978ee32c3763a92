import io
import re
from base64 import b64encode
from dataclasses import replace
from html import unescape

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from pypdf import PdfReader

from tbm_helpers.errors import InputError
from tbm_helpers.storage import read_own_table, write_json, write_table
from tbm_helpers.views.report.methods import describe_cohort
from tbm_helpers.views.report.page import write_report

A4_TEXT_PIXELS = 657  # 210 mm, less the margins


def test_the_report_stands_alone_and_shows_no_single_person(smoke):
    folder = smoke[0]
    page = (folder / "report.html").read_text()
    assert all(address.startswith("data:image/png") for address in re.findall(r'(?:src|href)="([^"]*)', unescape(page)))
    assert b64encode((folder / "figures/audit.png").read_bytes()).decode() in page
    private = list(folder.glob("figures/private/*.png"))
    assert private and not any(b64encode(path.read_bytes()).decode() in page for path in private)
    assert not any(person in page for person in set(read_own_table(folder / "predictions.csv").participant_id))
    assert folder.parents[1].name not in page
    for words in (
        "simulated",
        "not for diagnosis",
        "and 3 for 1 epoch with Adam (Kingma and Ba 2015)",
        "mobilenet",
        "Medial slices fail",
    ):
        assert words in page
    assert "are missing" not in page
    assert "Image files or series: 30 found, 30 used" in page


@pytest.fixture(scope="module")
def page(smoke, chromium):
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page(offline=True)
        page.goto((smoke[0] / "report.html").as_uri())
        yield page


@pytest.mark.parametrize(("width", "media"), [(1280, "screen"), (375, "screen"), (A4_TEXT_PIXELS, "print")])
def test_nothing_runs_off_a_desktop_a_phone_or_a_sheet_of_paper(page, width, media):
    page.emulate_media(media=media)
    page.set_viewport_size({"width": width, "height": 800})
    edges = page.locator("td, img, p").evaluate_all("all => all.map(each => each.getBoundingClientRect().right)")
    assert max(edges) <= width and page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_pdf_has_every_digit_and_no_heading_at_the_foot_of_a_page(page, smoke):
    page.emulate_media(media="print")
    sheets = [sheet.extract_text() for sheet in PdfReader(io.BytesIO(page.pdf(prefer_css_page_size=True))).pages]
    counts = pd.read_csv(smoke[0] / "tables/ranking.csv", dtype=str).parameters.dropna()
    assert len(counts) and all(count in " ".join(sheets) for count in counts)
    assert not {sheet.splitlines()[-1] for sheet in sheets if sheet} & set(page.locator("h2").all_inner_texts())


def test_the_viewer_moves_with_a_click_offline_and_without_a_kernel(page):
    page.emulate_media(media="screen")
    page.set_viewport_size({"width": 1280, "height": 800})
    page.locator("iframe").scroll_into_view_if_needed()  # a frame that is out of sight is not drawn
    canvas = page.frame_locator("iframe").locator("canvas")
    before = canvas.screenshot()
    canvas.click(position={"x": 60, "y": 60})
    assert canvas.screenshot() != before


def test_each_work_that_the_report_cites_is_listed_once_and_no_other(page):
    prose = " ".join(page.locator("p:not(.reference)").all_inner_texts())
    cited = set(re.findall(r"(\w+)(?: et al\.| and \w+)? \(?((?:19|20)\d\d)\)", prose))
    listed = [re.match(r"(\w+).*?\((\d{4})\)", line).groups() for line in page.locator(".reference").all_inner_texts()]
    assert sorted(listed) == sorted(cited) and ("Krizhevsky", "2012") in listed
    assert not re.search(r"model\d|small_3d|_linear", prose)


@pytest.mark.parametrize(
    ("template", "words"), [(None, "computed beforehand"), ("ICBM152", "Fonov"), ("a study template", "study-specific")]
)
def test_the_methods_say_where_real_maps_came_from(simulated, tmp_path, template, words):
    write_json(tmp_path / "template.json", {"name": template})
    references = {"target": str(tmp_path / "target.nii.gz")} if template else {}
    text = describe_cohort(replace(simulated, simulated=False, origin="OASIS-1 data", references=references))
    assert words in text and "Marcus et al. 2007" in text and "simulated" not in text
    assert ("demons" in text) == bool(template)


def test_every_figure_is_saved_as_png_and_pdf(smoke):
    pictures = list(smoke[0].glob("figures/**/*.png"))
    assert pictures and all(path.with_suffix(".pdf").read_bytes().startswith(b"%PDF") for path in pictures)


def test_a_users_text_stays_text(simulated, tmp_path):
    text = "<script>alert(1)</script>{{ 7 * 7 }}"
    cohort = replace(simulated, notes=(text,))
    write_table(tmp_path / "tables/t.csv", pd.DataFrame({text: [text], "data": ""}))
    write_report(tmp_path / "r.html", cohort, {text: text}, {text: {"tables/t.csv": text}}, {text: text}, [text])
    page = (tmp_path / "r.html").read_text()
    assert "<script" not in page and page.count("&lt;script&gt;alert(1)&lt;/script&gt;{{ 7 * 7 }}") == 11


@pytest.mark.parametrize("name", ["figures/private/one_map.png", "tables/private/left_out.csv", "predictions.csv"])
def test_a_file_about_single_people_is_refused(simulated, tmp_path, name):
    with pytest.raises(InputError, match="single people"):
        write_report(tmp_path / "r.html", simulated, {}, {"Mine": {name: ""}}, {}, [])
