import pytest

from edge_cl import Learner
from tests.pictures import labelled


@pytest.fixture(params=["head_bundle", "deep_bundle"])
def bundle(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def state(tmp_path):
    return tmp_path / "my state?#%"


@pytest.fixture
def learner(state, bundle):
    """It knows red, green and blue from six pictures each."""
    with Learner.open(state, bundle, threads=1) as opened:
        opened.learn(*labelled(["red", "green", "blue"], 6))
        yield opened
