"""Task-Free Time-Sensitive Replay: TSR over tasks that it recognises itself."""

from collections import Counter
from dataclasses import dataclass

from edge_cl.learning.methods.owm import Owm
from edge_cl.learning.methods.recognition import Recognition
from edge_cl.learning.methods.watch import Watch
from edge_cl.learning.parts import Alarm, Training, Workspace
from edge_cl.learning.settings import Settings


@dataclass(frozen=True)
class TfTsr:
    """It reads no task label, and no progress. Without a `watch`, nothing is replayed."""

    owm: Owm
    recognition: Recognition
    watch: Watch | None

    def train(self, alarm: Alarm, workspace: Workspace) -> Training:
        yield from self.owm.start(workspace)
        self.recognition.recognise(workspace, flush=alarm.reason in ("flush", "edit"))
        state, tasks, replayed = self.recognition.state, self.recognition.tasks, []
        if not state.ready:
            return
        if self.watch:
            ((current, _),) = Counter(state.task_of[e.label] for e in state.ready).most_common(1)
            watched = tasks.others(current)
            for task, scored in self.watch.poll(watched, tasks, workspace).items():
                tasks.refill(task, scored, workspace)
            replayed = self.watch.replay(watched, tasks)
        yield from self.owm.learn(state.ready, replayed, None, workspace)
        state.ready = []


def _watch(s: Settings) -> Watch:
    """Each poll sees the same few examples, all trained on: at the paper's 0.01 it hardly fires."""
    return Watch(s.tsr, monitor="loss", significance=0.3)


def tf_tsr(s: Settings) -> TfTsr:
    return TfTsr(Owm(s.owm), Recognition(s.tf_tsr), _watch(s))


def without_replay(s: Settings) -> TfTsr:
    return TfTsr(Owm(s.owm), Recognition(s.tf_tsr), None)


def without_recognition(s: Settings) -> TfTsr:
    return TfTsr(Owm(s.owm), Recognition(s.tf_tsr, merges=False), _watch(s))
