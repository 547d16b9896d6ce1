import os
from functools import partial

# Before NumPy loads: tests run side by side, and BLAS threads would fight them.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import pytest
from hypothesis import settings

from tests.helpers import SHARED, run_bhgen, run_in_process

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of public data and odd files, which is kept outside the project."""
    if not SHARED.is_dir():
        pytest.skip("needs the public data in ../shared")
    return SHARED


@pytest.fixture
def bhgen(tmp_path):
    """Runs the real command in the test's folder and checks its exit status."""
    return partial(run_bhgen, cwd=tmp_path)


@pytest.fixture
def inline(tmp_path):
    """The same in this process, for tests that run many small analyses."""
    return partial(run_in_process, cwd=tmp_path)
