"""A comparison's figure: each rate against the LoRA's strength, or the training step."""

import io
import math
import re
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.figure import Figure
from PIL import Image

from ecdm_jax.audit.comparison import Comparison
from ecdm_jax.audit.results import Rate

MOST_PANELS, COLUMNS = 24, 3
NUMBER = re.compile(r"((?<=:)-?\d+(?:\.\d+)?|\d+(?:\.\d+)?)")


class Axis(NamedTuple):
    """Each candidate's place, and the line that joins it to others. With no `label`, the places are only an order."""

    label: str | None
    places: list[float]
    lines: list[str]


def axis_of(names: Sequence[str]) -> Axis:
    """By the last number in which the names differ."""
    pieces = [NUMBER.split(name) for name in names]
    for back in range(2, min(map(len, pieces)) + 1, 2):
        if len({each[-back] for each in pieces}) > 1:
            before = pieces[0][-back - 1]
            is_step = re.search(r"(step|checkpoint|ckpt|iter|epoch)\w*\W*$|-0*$", before, re.IGNORECASE)
            label = "strength" if before.endswith(":") else "training step" if is_step else "the number in the name"
            lines = ["".join([*each[:-back], "…", *each[-back + 1 :]]) for each in pieces]
            return Axis(label, [float(each[-back]) for each in pieces], lines)
    return Axis(None, list(range(len(names))), [""] * len(names))


def figure(comparison: Comparison) -> Image.Image:
    """The rates that differ most between the candidates come first. The band is what is expected."""
    names, panels = [each.name for each in comparison.candidates], dict[tuple[str | None, str], dict[int, Rate]]()
    for place, candidate in enumerate(comparison.candidates):
        for rate in (rate for rate in candidate.audit.rates if rate.estimate is not None):
            panels.setdefault((rate.class_name, rate.concept), {})[place] = rate

    def spread(key: tuple[str | None, str]) -> float:
        estimates = [rate.estimate or 0 for rate in panels[key].values()]
        return max(estimates) - min(estimates)

    shown, axis = sorted(panels, key=spread, reverse=True)[:MOST_PANELS], axis_of(names)
    columns = max(min(len(shown), COLUMNS), 1)
    rows = max(math.ceil(len(shown) / columns), 1)
    drawing = Figure((3.8 * columns + 1, (2.8 if axis.label else 3.8) * rows), dpi=110, layout="constrained")
    for number, key in enumerate(shown, 1):
        rates, panel = panels[key], drawing.add_subplot(rows, columns, number)
        for line in dict.fromkeys(axis.lines):
            own = sorted((place for place in rates if axis.lines[place] == line), key=axis.places.__getitem__)
            values = [100 * (rates[place].estimate or 0) for place in own]
            ends = [
                [abs(100 * getattr(rates[x], end) - y) for x, y in zip(own, values, strict=True)]
                for end in ("low", "high")
            ]
            style = "o-" if axis.label else "o"
            panel.errorbar([axis.places[x] for x in own], values, ends, fmt=style, capsize=3, label=_as_text(line))
        if (first := next(iter(rates.values()))).expected_low is not None and first.expected_high is not None:
            panel.axhspan(100 * first.expected_low - 0.5, 100 * first.expected_high + 0.5, color="#22703f", alpha=0.2)
        title = ": ".join(filter(None, key))
        panel.set_title(_as_text(textwrap.fill(title, 42, max_lines=3)), fontsize=9)
        panel.set(ylim=(-3, 103), ylabel="% of images", xlabel=axis.label or "")
        if not axis.label:
            panel.set_xticks(axis.places, [_as_text(name[-28:]) for name in names], rotation=40, ha="right", fontsize=8)
        if number == 1 and len(set(axis.lines)) > 1:
            panel.legend(fontsize=7)
    drawing.savefig(buffer := io.BytesIO(), format="png")
    return Image.open(buffer)


def _as_text(name: str) -> str:
    """Matplotlib reads a formula between dollar signs."""
    return name.replace("$", r"\$")
