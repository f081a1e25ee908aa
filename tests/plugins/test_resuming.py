import logging
import sys

from edge_cl.simulate.experiment import load_experiment
from edge_cl.simulate.records import code_digest
from edge_cl.simulate.simulation import simulate
from tests.pictures import write_folders


def test_a_simulation_runs_again_after_the_strategys_code_has_changed(
    hard_replay, head_bundle, tmp_path, caplog, monkeypatch
):
    monkeypatch.setitem(sys.modules, "edge_cl.simulate.report", None)
    caplog.set_level(logging.INFO)
    data = write_folders(tmp_path / "photos", {"cat": "red", "dog": "green"})
    paths = {"model": str(head_bundle), "data": str(data), "out": str(tmp_path / "out")}
    wanted = load_experiment(None, {"strategy": "hard-replay", "threads": 1, **paths})

    def resumes():
        caplog.clear()
        code_digest.cache_clear()  # as in a new process
        simulate(wanted)
        return "Using 1 finished runs" in caplog.text

    assert [resumes(), resumes()] == [False, True]
    hard_replay.write_text(hard_replay.read_text() + "\nRATE = 0.1\n")
    assert not resumes()
