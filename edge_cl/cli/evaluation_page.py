"""An evaluation as one offline page. It is built as a tree, so names and paths stay text."""

import base64
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

import numpy as np
from PIL import Image

from edge_cl.cli.evaluation_summary import Figures, Section, images, sections
from edge_cl.cli.output import printable
from edge_cl.data.images import load_image
from edge_cl.errors import ImageError
from edge_cl.learner.evaluation import Answer, Evaluation
from edge_cl.names import natural_order

_MOST_CLASSES = 100  # for which the whole matrix is drawn
_EXCERPT = 30  # classes in the matrix, if there are more
_ROOMY = 20  # classes up to which the matrix has large cells
_MOST_ROWS, _OPEN_ROWS = 1000, 15  # of a table, and those shown before a click
_MOST_WRONG, _MOST_OTHERS = 120, 36  # pictures
_PICTURE_SIDE = 192
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def _tag(name: str, /, *content: Element | str, **attributes: str) -> Element:
    """An element with a text, children or both. `class_` stands for `class`."""
    element = Element(name, {k.rstrip("_"): printable(v) for k, v in attributes.items() if v})
    element.text = printable("".join(x for x in content if isinstance(x, str)))
    element.extend(x for x in content if not isinstance(x, str))
    return element


def render(title: str, evaluation: Evaluation) -> str:
    figures = evaluation.figures()
    headline, *tables = sections(figures, len(evaluation.classes))
    (style := Element("style")).text = Path(__file__).with_suffix(".css").read_text("utf-8")
    head = _tag(
        "head",
        _tag("meta", charset="utf-8"),
        _tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        Element("meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        _tag("title", f"edge-cl: {title}"),
        style,
    )
    body = _tag(
        "body",
        _tag("h1", title),
        *_bar(figures),
        *(_tag("p", line) for line in headline.lines),
        _tag("div", *map(_section, tables), class_="tables"),
        *_matrix(evaluation),
        *_galleries(evaluation),
        *_skipped(evaluation.skipped),
    )
    page = tostring(_tag("html", head, body, lang="en"), encoding="unicode", method="html")
    return f"<!doctype html>\n{page}\n"


def _bar(figures: Figures) -> Iterator[Element]:
    if (delivered := figures["delivered"])["examples"]:
        shares = {key: delivered[key] for key in ("right", "wrong", "unknown")}
        numbers = (
            _tag("div", _tag("b", f"{share:.1%}"), _tag("span", key), class_=key)
            for key, share in shares.items()
        )
        yield _tag("div", *numbers, class_="numbers")
        parts = (_tag("div", class_=k, style=f"width:{x:.2%}") for k, x in shares.items())
        yield _tag("div", *parts, class_="bar")


def _section(section: Section) -> Element:
    def table(rows: Sequence[Sequence[object]]) -> Element:
        def line(kind: str, cells: Sequence[object]) -> Element:
            aligned = ("text" * (i < section.text_columns) for i in range(len(cells)))
            both = zip(cells, aligned, strict=True)
            return _tag("tr", *(_tag(kind, str(cell), class_=how) for cell, how in both))

        return _tag("table", line("th", section.columns), *(line("td", row) for row in rows))

    found = _tag("section", _tag("h2", section.title), *(_tag("p", x) for x in section.lines))
    found.append(table(section.rows[:_OPEN_ROWS]))
    if rest := section.rows[_OPEN_ROWS:_MOST_ROWS]:
        found.append(_tag("details", _tag("summary", f"The next {len(rest)}"), table(rest)))
    return found


def _matrix_classes(confusions: Counter[tuple[str, str | None]]) -> tuple[list[str], int]:
    """The classes to draw, and how many there are. Of too many, those in the commonest mistakes."""
    pairs = sorted(
        confusions, key=lambda pair: (pair[0] == pair[1], not pair[1], -confusions[pair])
    )
    names = list(dict.fromkeys(name for pair in pairs for name in pair if name))
    drawn = names if len(names) <= _MOST_CLASSES else names[:_EXCERPT]
    return sorted(drawn, key=natural_order), len(names)


def _matrix(evaluation: Evaluation) -> Iterator[Element]:
    confusions, totals = evaluation.confusions(), Counter(a.truth for a in evaluation.answers)
    drawn, count = _matrix_classes(confusions)
    labels, partial = [name for name in drawn if name in evaluation.classes], len(drawn) < count

    def cell(truth: str, label: str, number: int, kind: str) -> Element:
        if not number:
            return Element("td")
        shade = 0.18 + 0.5 * number / totals[truth]
        title = f"{truth} → {label}: {number} of {totals[truth]}"
        return _tag("td", str(number), class_=kind, style=f"--shade:{shade:.2f}", title=title)

    def row(truth: str) -> Element:
        taught, unknown = truth in evaluation.classes, confusions[truth, None]
        name = truth if taught else f"{truth} (never taught)"
        counts = {label: confusions[truth, label] for label in labels}
        cells = [cell(truth, x, n, "right" if x == truth else "wrong") for x, n in counts.items()]
        if partial:
            others = totals[truth] - sum(counts.values()) - unknown
            cells.append(cell(truth, "other classes", others, "wrong"))
        cells.append(cell(truth, "unknown", unknown, "unknown" if taught else "right"))
        return _tag("tr", _tag("th", _tag("div", name), scope="row", title=name), *cells)

    titles = [_tag("th", _tag("div", name), scope="col", title=name) for name in labels]
    extra = [
        _tag("th", _tag("div", _tag("i", x))) for x in ["other classes"] * partial + ["unknown"]
    ]
    head = _tag("thead", _tag("tr", Element("th"), *titles, *extra))
    body = _tag("tbody", *(row(name) for name in drawn if name in totals))
    yield _tag("h2", "Confusion matrix")
    yield _tag(
        "p",
        "Each row is a class's images, and each column the label that they got."
        + f" Of {count:,} classes, these are the {len(drawn)} in the commonest mistakes." * partial,
    )
    size = "roomy" if len(drawn) <= _ROOMY else "dense"
    yield _tag("div", _tag("table", head, body), class_=f"matrix {size}", tabindex="0")


def _galleries(evaluation: Evaluation) -> Iterator[Element]:
    taught = [a for a in evaluation.answers if a.truth in evaluation.classes]
    wrong = [a for a in taught if a.label not in (a.truth, None)]
    unknown = [a for a in taught if a.label is None]
    named = [a for a in evaluation.answers if a.truth not in evaluation.classes and a.label]
    for title, answers, most in (
        ("Taken for another class", wrong, _MOST_WRONG),
        ("Taught, but unknown", unknown, _MOST_OTHERS),
        ("Never taught, but named", named, _MOST_OTHERS),
    ):
        if answers:
            shown = _sample(answers, most)
            some = f"{len(shown)} of " * (len(shown) < len(answers))
            yield _tag("h2", title)
            yield _tag("p", f"{some}{images(len(answers))}, the commonest mistakes first.")
            yield _tag("div", *map(_figure, shown), class_="gallery")


def _sample(answers: Sequence[Answer], most: int) -> list[Answer]:
    """The kinds of mistake take turns, and each gives its most confident ones."""
    kinds = dict[tuple[str, str | None], list[Answer]]()
    for answer in sorted(answers, key=lambda answer: -answer.confidence):
        kinds.setdefault((answer.truth, answer.label), []).append(answer)
    groups = sorted(kinds.values(), key=len, reverse=True)
    turns = (id(answer) for answer in chain(*zip_longest(*groups)) if answer)
    chosen = set(islice(turns, most))
    return [answer for answer in chain(*groups) if id(answer) in chosen]


def _figure(answer: Answer) -> Element:
    file = "" if isinstance(answer.image, np.ndarray) else str(answer.image)
    got = f"{answer.label}, {answer.confidence:.0%}" if answer.label else "unknown"
    caption = _tag(
        "figcaption",
        _tag("b", answer.truth),
        _tag("span", f"→ {got}", class_="wrong" if answer.label else "unknown"),
        _tag("small", Path(file).name, title=file),
    )
    try:
        picture = load_image(answer.image)
    except ImageError:  # it has changed since it was evaluated
        return _tag("figure", caption)
    picture.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE), Image.Resampling.BICUBIC)
    picture.info = {}  # or a comment in the file would come along, however long
    picture.save(stream := io.BytesIO(), "JPEG", quality=75)
    source = f"data:image/jpeg;base64,{base64.b64encode(stream.getvalue()).decode()}"
    return _tag("figure", _tag("img", src=source, alt=answer.truth), caption)


def _skipped(reasons: Sequence[str]) -> Iterator[Element]:
    if reasons:
        yield _tag("h2", f"Skipped: {len(reasons):,}")
        yield _tag("ul", *(_tag("li", reason) for reason in reasons[:_OPEN_ROWS]))
