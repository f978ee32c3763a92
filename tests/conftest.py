import os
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
