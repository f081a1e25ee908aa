"""The same photos in the forms that users have them in."""

import io
import json
import zipfile

from PIL import Image

from edge_cl.data.datasets import load_dataset
from edge_cl.data.images import to_pixels
from tests.pictures import pictures

CLASSES = {"cat": "red", "café au lait": "green", "10": "blue"}


def photo(colour, seed=0, **options):
    stream = io.BytesIO()
    Image.fromarray(pictures(colour, 1, seed, (24, 32))[0]).save(stream, "JPEG", **options)
    return stream.getvalue()


def named(pattern, count=3, seed=0):
    """Each class's photos, under paths that the pattern makes of `label` and `n`."""
    return {
        pattern.format(label=label, n=n): photo(colour, seed + n)
        for label, colour in CLASSES.items()
        for n in range(count)
    }


def with_splits(train, test):
    return named(train) | named(test, 2, seed=50)


def as_folder(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def as_zip(path, files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def info_labels(labels, category="training", **more):
    """Edge Impulse's list of files, from each path's label."""
    files = [
        {
            "path": path,
            "category": path.split("/")[0] if "/" in path else category,
            "label": {"type": "label", "label": label} if label else {"type": "unlabeled"},
            "boundingBoxes": [],
        }
        | more
        for path, label in labels.items()
    ]
    return json.dumps({"version": 1, "files": files})


def examples(data):
    """The classes, and each part's pixels and labels in their order."""
    dataset = load_dataset(data)
    return [list(dataset.names)] + [
        [
            (to_pixels(image, (4, 4, 3)).tobytes(), dataset.names[label])
            for image, label in zip(part.images, part.labels, strict=True)
        ]
        for part in (dataset.train, dataset.test)
    ]
