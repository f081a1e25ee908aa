"""The machine's limit: square matrix products with as many flops as the step has, done directly."""

import json

import numpy as np
from ai_edge_litert.interpreter import Interpreter

DISTRIBUTIONS = ()
SIDE = 256


def prepare(workload, threads, folder):
    flops = json.loads((folder / workload / "manifest.json").read_text())["cost"]["train_flops"]
    interpreter = Interpreter(str(folder / "matmul.tflite"), num_threads=threads)
    (given,) = interpreter.get_input_details()
    shape = (flops // (2 * SIDE * SIDE), SIDE)
    interpreter.resize_tensor_input(given["index"], shape)
    interpreter.allocate_tensors()
    interpreter.set_tensor(given["index"], np.ones(shape, np.float32))
    return interpreter.invoke
