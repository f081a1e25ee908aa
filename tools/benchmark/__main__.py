"""Compare edge-cl with TensorFlow, PyTorch and Avalanche. docs/performance.md has the results.

    python tools/benchmark --torch-python ENV/bin/python --tflite-python ENV/bin/python --mnist DATA

Run it on a quiet Linux machine, in an environment with the `build` extra. Each contender has a
process of its own, and they take turns, so that a slow moment falls on all alike.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).parent
STEPS = ("small-cnn", "resnet32", "resnet18-last-block", "mobilenetv3-last-block")
PARTS = ("steps", "prediction", "overhead", "stream", "growth")


def race(workload: str, contenders: dict[str, tuple], options: argparse.Namespace) -> None:
    """`contenders` maps a name to (python, module, threads). Ratios are to the first one."""
    workers, cold, rounds = {}, {}, {}
    for name, (python, module, threads) in contenders.items():
        if python:
            command = [python, HERE / "worker.py", module, workload, str(threads), options.folder]
            start = time.perf_counter()
            workers[name] = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
            )
            json.loads(workers[name].stdout.readline())
            cold[name], rounds[name] = time.perf_counter() - start, []
    for _ in range(options.rounds):
        for name, worker in workers.items():
            print(options.seconds, file=worker.stdin)
            rounds[name].append(json.loads(worker.stdout.readline()))
            time.sleep(0.05)  # until its threads have stopped spinning
    print(
        f"\n{workload:28}{'threads':>8}{'ms':>9}{'ours/this':>10}"
        f"{'peak MB':>9}{'installed MB':>13}{'cold s':>8}"
    )
    times = {name: statistics.median(r["ms"] for r in found) for name, found in rounds.items()}
    for name, worker in workers.items():
        size = json.loads(worker.communicate()[0])["installed_mb"]
        print(
            f"{name:28}{contenders[name][2]:8}{times[name]:9.2f}"
            f"{next(iter(times.values())) / times[name]:10.2f}"
            f"{rounds[name][-1]['peak_mb']:9.0f}{size:13.0f}{cold[name]:8.2f}"
        )


def cold_starts(options: argparse.Namespace) -> None:
    image = "__import__('numpy').zeros((128, 128, 3), 'uint8')"
    programs = {
        "first prediction": f"import edge_cl, sys; edge_cl.Learner.open(sys.argv[1]).predict({image})",
        "import tensorflow": "import tensorflow",
    }
    times = {name: [] for name in programs}
    for _ in range(options.rounds):
        for name, program in programs.items():
            start = time.perf_counter()
            command = [
                sys.executable,
                "-c",
                f"{program}; import os; os._exit(0)",
                options.folder / "state",
            ]
            subprocess.run(command, check=True)
            times[name].append(time.perf_counter() - start)
    ours, theirs = map(statistics.median, times.values())
    print(
        f"\nStart to first prediction {ours:.2f} s; "
        f"importing TensorFlow {theirs:.2f} s; ratio {ours / theirs:.2f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--torch-python", help="of an environment with torch and avalanche-lib")
    parser.add_argument("--tflite-python", help="of an environment with edge-cl on tflite-runtime")
    parser.add_argument("--mnist", default="mnist", metavar="DATA")
    parser.add_argument(
        "--avalanche", nargs="+", default=["1:0.05", "3:0.05"], metavar="PASSES:RATE"
    )
    parser.add_argument("--folder", type=Path, default=Path("build/benchmark"))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.5, help="per contender and round")
    options = parser.parse_args()
    # TensorFlow leaves oneDNN off on older processors, and takes nearly twice as long without it.
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", OPENBLAS_NUM_THREADS="1", TF_ENABLE_ONEDNN_OPTS="1")
    here, threads, folder = sys.executable, options.threads, options.folder
    if not (folder / "matmul.tflite").exists():
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run([here, HERE / "workloads.py", folder, options.mnist], check=True)
    ours = {"edge-cl, ai-edge-litert": (here, "with_edge_cl", threads)}
    for workload in STEPS if "steps" in options.parts else ():
        others = {
            "TensorFlow": (here, "with_tensorflow", threads),
            "PyTorch": (options.torch_python, "with_torch", threads),
            "matrix-product limit": (here, "with_matmul", threads),
        }
        race(workload, ours | others, options)
        if options.tflite_python:
            small = {"edge-cl, tflite-runtime": (options.tflite_python, "with_edge_cl", 1)}
            race(workload, small | {"TensorFlow": (here, "with_tensorflow", 1)}, options)
    if "prediction" in options.parts:
        race(
            "prediction",
            ours | {"bare interpreter": (here, "with_bare_interpreter", threads)},
            options,
        )
        cold_starts(options)

    import streams

    if "overhead" in options.parts:
        streams.overhead(folder, options.mnist, threads)
    if "stream" in options.parts:
        streams.whole_stream(
            folder, options.mnist, threads, options.torch_python, options.avalanche
        )
    if "growth" in options.parts:
        streams.growth(folder, threads)


if __name__ == "__main__":
    main()
