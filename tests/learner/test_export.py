import importlib
import zipfile

import numpy as np
import pytest
from PIL import Image

from edge_cl import EdgeCLError, Learner
from edge_cl.data.datasets import SAMPLE, load_dataset
from edge_cl.model.litert import runtime_name
from tests.pictures import pictures


def as_documented(folder, image):
    """docs/exporting.md's recipe, on a bare interpreter."""
    runtime = importlib.import_module(runtime_name().replace("-", "_") + ".interpreter")
    interpreter = runtime.Interpreter(str(folder / "model.tflite"))
    interpreter.allocate_tensors()
    (given,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    _, height, width, channels = given["shape"]
    image = image.convert("RGB").resize((width, height), Image.Resampling.BILINEAR)
    pixels = np.asarray(image if channels == 3 else image.convert("L"))
    interpreter.set_tensor(given["index"], pixels.reshape(given["shape"]))
    interpreter.invoke()
    labels = (folder / "labels.txt").read_text("utf-8").splitlines()
    return dict(zip(labels, interpreter.get_tensor(result["index"])[0].tolist(), strict=True))


def stripes():
    image = np.zeros((360, 640, 3), np.uint8)
    image[:, ::2], image[::3, :, 1] = (255, 0, 200), 255
    return Image.fromarray(image)


def test_a_bare_interpreter_gives_the_live_scores_and_a_later_export_differs(learner, tmp_path):
    learner.export(tmp_path / "out")
    first = as_documented(tmp_path / "out", stripes())
    assert first == pytest.approx(learner.predict(stripes()).scores, abs=1e-4)
    learner.delete_class("red")
    learner.learn(pictures("purple", 6), "caf\u00e9 2")
    learner.export(tmp_path / "out")
    later = as_documented(tmp_path / "out", stripes())
    assert list(later) == ["blue", "caf\u00e9 2", "green"]
    assert later == pytest.approx(learner.predict(stripes()).scores, abs=1e-4)
    with zipfile.ZipFile(tmp_path / "out/model.tflite") as attached:
        assert attached.read("labels.txt") == (tmp_path / "out/labels.txt").read_bytes()


def test_no_class_is_refused_and_one_class_works(state, head_bundle, tmp_path):
    with Learner.open(state, head_bundle) as learner:
        with pytest.raises(EdgeCLError, match="nothing to export"):
            learner.export(tmp_path / "out")
        learner.learn(pictures("red", 2), "red")
        learner.export(tmp_path / "out")
    assert as_documented(tmp_path / "out", stripes()) == pytest.approx({"red": 1})


def test_int8_is_smaller_and_agrees(state, starter, tmp_path, capsys):
    pytest.importorskip("ai_edge_quantizer")
    images = [
        Image.fromarray(image[..., 0]) for image, _ in load_dataset(SAMPLE).to_evaluate()[::10]
    ]
    with Learner.open(state, starter) as learner:
        exact, small = (
            learner.export(tmp_path / "exact"),
            learner.export(tmp_path / "small", int8=True),
        )
        scores = [as_documented(tmp_path / "small", image) for image in images]
        same = [
            max(s, key=s.get) == learner.predict(x).best
            for s, x in zip(scores, images, strict=True)
        ]
    assert not capsys.readouterr().out
    assert small.agreement > 0.95 and np.mean(same) > 0.93
    assert small.model.stat().st_size < exact.model.stat().st_size / 3


@pytest.mark.parametrize("int8", [False, True])
def test_mediapipe_returns_our_names_and_scores(learner, tmp_path, int8):
    mediapipe = pytest.importorskip("mediapipe")
    pytest.importorskip("ai_edge_quantizer") if int8 else None
    learner.rename_class("red", "r\u00f8d 2")
    model = learner.export(tmp_path / "out", int8=int8).model
    (image,) = pictures("red", 1, seed=3)
    with mediapipe.tasks.vision.ImageClassifier.create_from_model_path(str(model)) as classifier:
        result = classifier.classify(mediapipe.Image(mediapipe.ImageFormat.SRGB, image))
    found = {
        category.category_name: category.score for category in result.classifications[0].categories
    }
    assert found == pytest.approx(learner.predict(image).scores, abs=0.02 if int8 else 1e-4)
