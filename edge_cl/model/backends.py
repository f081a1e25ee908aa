"""The `Model` protocol over a bundle's signatures, on either backend."""

from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np

from edge_cl.errors import EdgeCLError, suggest
from edge_cl.model.bundle import Bundle, state_key
from edge_cl.model.litert import Interpreter, runtime_name
from edge_cl.model.saved_model import SavedModel
from edge_cl.records import VELOCITY, Array, Inference, ModelSpec, Step, Weights

Runner = Callable[[str, Mapping[str, Array]], dict[str, Array]]
BACKENDS = ("litert", "tensorflow")
_NO_LIMIT = 1e20
_FLOAT16_MAX = 65504.0


def _padded(rows: Array, size: int) -> Array:
    batch = np.zeros((size, *rows.shape[1:]), np.float32)
    batch[: len(rows)] = rows
    return batch


class BundleModel:
    """Pads, checks and names what goes into the signatures. Runtimes load when first needed."""

    def __init__(self, bundle: Bundle, backend: str, threads: int | None) -> None:
        self.bundle, self._backend, self._threads = bundle, backend, threads
        self._manifest, self._spec = bundle.manifest, bundle.spec

    @property
    def spec(self) -> ModelSpec:
        return self._spec

    @cached_property
    def _run(self) -> Runner:
        native = self._backend == "tensorflow"
        path = self.bundle.role("model", "tensorflow" if native else runtime_name())
        assert path is not None
        if native:
            return SavedModel(path, self._threads)
        slower_on_more = runtime_name() == "tflite-runtime"
        return Interpreter(path, self._threads or (1 if slower_on_more else None))

    @cached_property
    def _embedder(self) -> Runner | None:
        path = self.bundle.role("embed", runtime_name())
        if path and self._backend == "tensorflow":
            return self._run
        return Interpreter(path, self._threads) if path else None

    def embed(self, images: Array) -> Array:
        if images.dtype != np.uint8 or images.shape[1:] != self._manifest.input_shape:
            raise ValueError(
                f"expected uint8 images of {self._manifest.input_shape}, got {images.shape}"
            )
        if self._embedder is None:
            return images.reshape(len(images), self._manifest.latent_size)
        latents = np.empty((len(images), self._manifest.latent_size), np.float16)
        size = self._spec.batch_size if self._backend == "tensorflow" else 1
        for start in range(0, len(images), size):
            exact = self._embedder("embed", {"images": images[start : start + size]})["latents"]
            latents[start : start + size] = exact.clip(-_FLOAT16_MAX, _FLOAT16_MAX)
        return latents

    def infer(self, latents: Array) -> Inference:
        spec = self._spec
        logits = np.empty((len(latents), spec.max_classes), np.float32)
        features = np.empty((len(latents), spec.feature_size), np.float32)
        start = 0
        while (left := len(latents) - start) > 0:
            one_by_one = left <= spec.batch_size // 8
            size = 1 if one_by_one else spec.batch_size
            rows, count = slice(start, start + size), min(left, size)
            outputs = self._run(
                "infer_one" if one_by_one else "infer", {"latents": _padded(latents[rows], size)}
            )
            logits[rows], features[rows] = outputs["logits"][:count], outputs["features"][:count]
            start += size
        return Inference(logits, features)

    def train(self, step: Step) -> float:
        count, size, slots = len(step.labels), self._spec.batch_size, self._spec.max_classes
        if not 0 < count <= size:
            raise ValueError(f"a step takes 1 to {size} examples, got {count}")
        targets = np.zeros((size, slots), np.float32)
        targets[np.arange(count), step.labels] = 1
        weights = np.ones(count) if step.weights is None else step.weights
        scalars = {
            "learning_rate": step.learning_rate,
            "momentum": step.momentum,
            "weight_decay": step.weight_decay,
            "step_limit": _NO_LIMIT if step.step_limit is None else step.step_limit,
            "norm_rate": step.norm_rate,
        }
        inputs = {
            "latents": _padded(step.latents, size),
            "targets": targets,
            "offsets": _padded(np.broadcast_to(step.offsets, (count, slots)), size),
            "weights": _padded(weights[:, None], size),
            **{name: np.array([value], np.float32) for name, value in scalars.items()},
            **{
                name: _padded(value, size if value.ndim > 1 else len(value))
                for name, value in step.extras.items()
            },
        }
        if columns := self._manifest.noise_size:
            inputs["noise"] = np.random.default_rng(step.noise_seed).random(
                (size, columns), np.float32
            )
        plain = self._backend == "litert" and not step.momentum and step.step_limit is None
        variant = step.ability or ("plain" if plain else None)
        outputs = self._run(f"train_{variant}" if variant else "train", inputs)
        loss = float(outputs.pop("loss")[0])
        step.outputs.update({name: y[:count] if y.ndim > 1 else y for name, y in outputs.items()})
        return loss

    def get_state(self) -> Weights:
        values = self._run("get_state", {"token": np.zeros(1, np.float32)})
        return {tensor.name: values[state_key(i)] for i, tensor in enumerate(self._manifest.state)}

    def set_state(self, state: Mapping[str, Array]) -> None:
        values = {}
        for position, tensor in enumerate(self._manifest.state):
            at_rest = tensor.name.startswith(VELOCITY) and tensor.name not in state
            value = np.zeros(tensor.shape, np.float32) if at_rest else state[tensor.name]
            values[state_key(position)] = np.ascontiguousarray(value, np.float32)
        self._run("set_state", values)


def open_model(bundle: Bundle, backend: str = "litert", threads: int | None = None) -> BundleModel:
    if backend not in BACKENDS:
        raise EdgeCLError(f"There is no backend '{backend}'. {suggest(backend, BACKENDS)}")
    if backend == "tensorflow" and "tensorflow" not in bundle.manifest.roles["model"]:
        raise EdgeCLError(
            f"{bundle.folder} was built with --no-saved-model, so only the litert backend runs it."
        )
    return BundleModel(bundle, backend, threads)
