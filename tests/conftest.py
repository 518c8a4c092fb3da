import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data_dir():
    """The folder of public data sets, which the repository does not hold."""
    if "FASTFS_DATA" not in os.environ:
        pytest.skip("FASTFS_DATA is not set")
    return Path(os.environ["FASTFS_DATA"])
