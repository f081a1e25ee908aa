import keras
import numpy as np
import pytest

from edge_cl.builder import zoo
from edge_cl.model.predictor import Predictor
from tests.builder import oracle
from tests.builder.layer_cases import CASES


def check(model, folder, count, batch_size, tolerance, backend="litert", pixels="0..1"):
    bundle = oracle.bundle_of(model, folder, batch_size, pixels, backend == "tensorflow")
    images, labels = oracle.examples(bundle.manifest.input_shape, count)
    inputs = images.astype(np.float32) / (255 if pixels == "0..1" else 1)
    expected_logits = model(inputs).numpy()
    predictor = Predictor(bundle)
    predictor.load(oracle.open_model(bundle).get_state(), range(oracle.CLASSES))
    scores = predictor.scores(predictor.features(images[0]))
    logits, loss, gradients, state = oracle.our_step(bundle, images, labels, backend)
    expected_loss, expected, statistics = oracle.keras_step(model, inputs, labels)

    np.testing.assert_allclose(logits, expected_logits, atol=1e-4, rtol=1e-4)
    np.testing.assert_allclose(scores, keras.ops.softmax(expected_logits)[0], atol=1e-4)
    assert loss == pytest.approx(expected_loss, rel=1e-4)
    assert gradients.keys() == expected.keys()
    assert oracle.relative_error(gradients, expected) <= tolerance
    if statistics:
        assert oracle.relative_error(state, statistics) <= 1e-4


@pytest.mark.parametrize("case", CASES)
def test_a_layer_gives_keras_gradients_in_a_padded_batch(case, tmp_path):
    check(oracle.classifier(*CASES[case]), tmp_path, count=6, batch_size=8, tolerance=1e-4)


def _on_tensorflow(case):
    quick = case in ("batch-norm-alone", "squeeze-and-excite", "depthwise-stride-2")
    return pytest.param(case, marks=() if quick else pytest.mark.full)


@pytest.mark.parametrize("case", [_on_tensorflow(case) for case in CASES])
def test_the_saved_model_gives_them_too(case, tmp_path):
    check(oracle.classifier(*CASES[case]), tmp_path, 6, 8, 1e-4, backend="tensorflow")


def with_top(body):
    top = keras.layers.Dense(oracle.CLASSES, name="top")
    return keras.Model(body.input, top(body.output))


def resnet32():
    keras.backend.clear_session()
    keras.utils.set_random_seed(0)
    model = zoo.resnet32((32, 32, 3), oracle.CLASSES)
    return with_top(keras.Model(model.input, model.layers[-2].output))


def mobilenet_v3():
    keras.backend.clear_session()
    keras.utils.set_random_seed(0)
    options = {"include_top": False, "weights": None, "pooling": "avg"}
    return with_top(keras.applications.MobileNetV3Small((64, 64, 3), **options))


def test_a_whole_resnet32(tmp_path):
    check(resnet32(), tmp_path, count=8, batch_size=8, tolerance=1e-2)


def test_a_whole_mobilenet_v3(tmp_path):
    check(mobilenet_v3(), tmp_path, count=8, batch_size=8, tolerance=1e-2, pixels="0..255")
