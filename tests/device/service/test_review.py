import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edge_cl.device.service.frames import Frame
from edge_cl.device.service.review import CAPACITY, KEPT_S, ReviewQueue
from edge_cl.learner.prediction import Prediction
from tests.device.service.helpers import best, photo, teach


def frame(name, scene, thing=None, confidence=0.1):
    pixels = np.random.default_rng(scene).integers(0, 256, (16, 16, 3), np.uint8)
    features = np.eye(64)[scene if thing is None else thing]
    prediction = Prediction("a", confidence, {"a": 1.0}, "a", 1.0, features)
    return Frame(str(name), Image.fromarray(pixels), prediction, 0)


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30), st.booleans()), max_size=60))
def test_the_queue_is_short_and_holds_no_scene_or_thing_twice(offers):
    queue = ReviewQueue()
    for number, (scene, thing, sure) in enumerate(offers):
        queue.offer(frame(number, scene, thing, 0.95 if sure else 0.3), threshold=0.1)
    held = [offers[int(queued.id)] for queued in queue.frames()]
    assert len({scene for scene, _, _ in held}) == len({t for _, t, _ in held}) == len(held)
    assert len(held) <= CAPACITY
    assert not any(sure for *_, sure in held)
    assert bool(held) == any(not sure for *_, sure in offers)


def test_a_full_queue_holds_still_and_then_renews_itself():
    now = [0.0]
    queue = ReviewQueue(lambda: now[0])
    for scene in range(CAPACITY + 1):
        queue.offer(frame(scene, scene), 0.1)
    assert [int(queued.id) for queued in queue.frames()] == list(range(CAPACITY))
    now[0] = KEPT_S
    queue.offer(frame(40, 40), 0.1)
    assert [int(queued.id) for queued in queue.frames()] == [*range(1, CAPACITY), 40]


def test_reviewing_over_http(serve):
    client = serve()

    def queue_after(*colours):
        for colour in colours:
            best(client, photo(colour))
        return client.get("/api/review").json()

    assert queue_after("green") == []  # while no class is known, everything would be queued
    teach(client, "red", count=12)
    green, blue = queue_after("red", "green", "green", "blue")
    assert green["doubt"] == "unlike"

    assert client.delete(f"/api/review/{green['id']}").status_code == 204
    assert queue_after("green") == [blue]
    taught = client.post(f"/api/review/{blue['id']}?label=blue").json()
    examples = client.service.store.examples
    assert examples.get(1).representative
    assert not examples.get(taught["id"]).representative
    assert queue_after() == []


def test_a_frame_leaves_the_queue_once_its_class_is_learned(serve):
    client = serve()
    teach(client, "red", count=12)
    best(client, photo("green", 0))
    assert len(client.get("/api/review").json()) == 1
    teach(client, "green", count=12)
    assert client.get("/api/review").json() == []
