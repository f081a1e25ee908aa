"""The default model's accuracy on the shipped sample, from `learn` to `evaluate`. See docs/accuracy.md."""

import json

import pytest

from edge_cl.data.datasets import SAMPLE
from tests.model.ready_models import ready_bundle
from tests.pictures import edge_cl


@pytest.mark.full
def test_a_first_command_reaches_the_stated_accuracy(tmp_path):
    ready_bundle("mobilenetv3-large")
    edge_cl("learn", "state", SAMPLE, cwd=tmp_path)
    found = json.loads(edge_cl("evaluate", "state", SAMPLE, "--json", cwd=tmp_path).stdout)
    assert found["mean_class_accuracy"] >= 0.87
