"""Where one of several generators has lost variety. It is described, and not tested."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from ecdm_jax.audit.audit import Audit
from ecdm_jax.audit.ranking import Cells, Ranking
from ecdm_jax.audit.readings import Readings
from ecdm_jax.data.pictures.images import read_image

THUMBNAIL, MOST_IMAGES, MOST_PROMPTS = 12, 16, 32  # pixels a side; of one prompt; of one candidate
SAME = 0.75  # of the most varied candidate's variety
COMMON, GONE, FEWEST = 0.2, 0.03, 16  # a look's share in another candidate and in this one, of so many images


def varieties(ranking: Ranking) -> list[dict[str, float]]:
    """For each candidate, by prompt or class: how unlike its images are, as a share of the most varied one's."""
    spreads = [_spreads(side, cells) for side, cells in zip(ranking.candidates, ranking.cells, strict=True)]
    names = [name for name in spreads[0] if all(name in each for each in spreads)]
    most = {name: max(max(each[name] for each in spreads), 1e-9) for name in names}
    return [{name: each[name] / most[name] for name in names} for each in spreads]


def _spreads(side: Readings, cells: Cells) -> dict[str, float]:
    """The root mean square difference between thumbnails. Copies that were set aside count here."""
    spreads = {}
    for (group, prompt), twins in sorted(cells.items(), key=str)[:MOST_PROMPTS]:
        rows = [row for row in twins.values() if not side.reading.abstained[row]]
        rows = [row for row in rows for _ in range(1 + side.plan.entries[row].copies)]
        rows = rows[:: max(len(rows) // MOST_IMAGES, 1)][:MOST_IMAGES]
        if len(rows) > 1:
            size = (THUMBNAIL, THUMBNAIL)
            small = np.array([read_image(side.pictures[row]).resize(size, Image.Resampling.BOX) for row in rows], float)
            entry = side.plan.entries[rows[0]]
            name = entry.prompt if prompt else side.plan.groups[entry.group].class_name if group[0] else None
            spreads[name or "all images"] = float(np.sqrt(small.var(0, ddof=1).mean()))
    return spreads


def losses_of_variety(audit: Audit, variety: dict[str, float], others: Sequence[Audit]) -> list[str]:
    lines, same = [], sorted((name for name, share in variety.items() if share < SAME), key=variety.__getitem__)
    if len(same) > len(variety) / 4:  # with few images of each of many prompts, some are alike by chance
        more = f" and {len(same) - 1} more" if len(same) > 1 else ""
        lines.append(f"its images are more alike than another's, for {same[0]!r}{more}")
    seen = [{(x.class_name, x.concept): x.observed or 0 for x in each.rates if x.count >= FEWEST} for each in others]
    for rate in audit.rates:
        where, key = f" in {rate.class_name}" if rate.class_name else "", (rate.class_name, rate.concept)
        varies_elsewhere = any(COMMON <= each.get(key, 0) <= 1 - COMMON for each in seen)
        share = rate.observed or 0
        if rate.verdict == "narrowed":
            lines.append(f"it has lost {rate.missing or rate.concept}{where}")
        elif varies_elsewhere and rate.expected is None and rate.count >= FEWEST and not GONE < share < 1 - GONE:
            lines.append(f"it {'hardly ever' if share <= GONE else 'nearly always'} shows {rate.concept}{where}")
    return list(dict.fromkeys(lines))
