import pytest
from fewshot_toy import train_signatures
from topics import write_topics


@pytest.fixture(scope="session")
def signatures(tmp_path_factory):
    return train_signatures(write_topics(tmp_path_factory.mktemp("signatures")))
