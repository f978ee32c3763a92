import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("TBM_REAL_DATA"):
        pytest.skip("TBM_REAL_DATA does not name a folder of real brains")
    return Path(os.environ["TBM_REAL_DATA"])


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    from tbm_helpers.data.loading import load_cohort
    from tbm_helpers.morphometry.simulation.cohorts import simulate_cohort

    return load_cohort(simulate_cohort(tmp_path_factory.mktemp("simulated"), subjects=30, voxel_mm=4))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """No test writes to the user's cache, or can reach OASIS' own server."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TBM_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("TBM_OASIS_URL", "file:///nowhere")
        yield


@pytest.fixture(scope="session")
def chromium():
    """Debian's Chromium, Chrome, or the one that `playwright install chromium` fetched."""
    names = ("chromium", "chromium-browser", "google-chrome")
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        if Path(playwright.chromium.executable_path).exists():
            return playwright.chromium.executable_path
    leave = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return leave("there is no browser: install chromium, or run `playwright install chromium`")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share the smoke run, or a file's fixtures, go to one process, so that each is made once."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group("smoke" if "smoke" in item.fixturenames else item.path.stem))
