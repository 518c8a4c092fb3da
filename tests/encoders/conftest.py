import shutil

import pytest
from sentence_toy import save_transformer


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    return save_transformer(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="session")
def wide(tmp_path_factory):
    """Wide enough for int8, with a feed-forward layer that takes more than one slab."""
    folder = tmp_path_factory.mktemp("wide")
    return save_transformer(folder, "mpnet", hidden=136, inner=1600, heads=4, layers=1)


@pytest.fixture
def folder(bert, tmp_path):
    """A copy to change."""
    return shutil.copytree(bert, tmp_path / "model")
