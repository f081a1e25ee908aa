"""The `evaluate` command."""

import logging

from edge_cl.cli.options import AsJson, Data, State, Threads, open_state
from edge_cl.cli.output import print_json, print_table

log = logging.getLogger(__name__)


def evaluate(state: State, data: Data, as_json: AsJson = False, threads: Threads = None) -> None:
    """Measure accuracy on DATA's test images, or on all of them if it has no test set."""
    from edge_cl.data.datasets import load_dataset, report_skipped
    from edge_cl.learner import evaluation

    dataset = load_dataset(data)
    with open_state(state, threads=threads) as learner:
        result = evaluation.evaluate(learner.predict, dataset.to_evaluate())
    result["skipped"] = dataset.skipped + result["skipped"]
    report_skipped(result["skipped"])
    if result["not_taught"]:
        log.warning("Never taught, and so always wrong: %s", ", ".join(result["not_taught"][:20]))
    if as_json:
        return print_json(result)
    print_table(
        ("class", "accuracy"), [(name, f"{a:.1%}") for name, a in result["per_class"].items()]
    )
    print(
        f"\nAccuracy {result['accuracy']:.1%} on {result['examples']} images "
        f"({result['mean_class_accuracy']:.1%} as a mean over the classes); "
        f"{result['unknown']:.1%} seem unknown."
    )
    return None
