"""How often `compare` is right, on simulated checkpoints that show a concept in a known share of their images.

python benchmarks/rankings.py

They draw independently, which is the hardest case: real checkpoints mostly agree on a seed, and are parted sooner.
"""

import numpy as np
from measuring import report

from ecdm_jax.audit.expectations import Expectation
from ecdm_jax.audit.hypotheses import ROUND
from ecdm_jax.audit.ranking import Goal, Look, Ranking, looks_up_to
from ecdm_jax.audit.readings import Entry, Group, Plan, Readings
from ecdm_jax.audit.rounds import MAX_COUNT
from ecdm_jax.concepts import Vocabulary
from ecdm_jax.readers.interface import ReaderSummary, Reading, Record

TRIALS, WORDS, GROUP = 200, Vocabulary(("a hat",)), Group(None)
LOOKS = looks_up_to(ROUND, MAX_COUNT)


def readings(seen: np.ndarray) -> Readings:
    entries = [Entry(str(seed), str(seed), 0, seed=seed) for seed in range(len(seen))]
    plan = Plan(source="", vocabulary=WORDS, reader_key="", groups=[GROUP], entries=entries, in_rounds=True)
    reading = Reading(seen[:, None].astype(float), [None] * len(seen))
    return Readings(plan, ReaderSummary(WORDS, "", "", [Record("unmeasured")]), reading, [None] * len(seen))


def trial(rng: np.random.Generator, rates: list[float], goal: Goal) -> tuple[set[int], set[int], int]:
    """Those that are called worse, in rounds and as whole folders, and the images that the rounds take."""
    seen = [rng.random(MAX_COUNT) < rate for rate in rates]
    whole, counts = Ranking(list(map(readings, seen)), [goal]), [MAX_COUNT] * len(rates)
    for place in range(len(LOOKS), 0, -1):
        for candidate in whole.out(LOOKS[:place]):
            counts[candidate] = LOOKS[place - 1].count
    stopped = Ranking([readings(each[:count]) for each, count in zip(seen, counts, strict=True)], [goal])
    return set(stopped.beaten(LOOKS)), set(whole.beaten([Look(None, 1.0)])), sum(counts)


if __name__ == "__main__":
    for usual, better, expected in (
        (0.4, 0.6, 1.0),
        (0.6, 0.8, 1.0),
        (0.3, 0.5, 0.5),
        (0.5, 0.5, 0.5),
        (0.5, 0.5, 1.0),
    ):
        rng, goal = np.random.default_rng(0), Goal(GROUP, "a hat", Expectation(expected, expected, "table"))
        in_rounds, as_folders, images = zip(
            *(trial(rng, [better] + [usual] * 5, goal) for _ in range(TRIALS)), strict=True
        )
        right = set() if usual == better else {1, 2, 3, 4, 5}
        report(
            f"five at {usual} and one at {better}, where {expected} is expected",
            right_in_rounds=np.mean([found == right for found in in_rounds]),
            right_as_folders=np.mean([found == right for found in as_folders]),
            images=np.mean(images),
            of=6 * MAX_COUNT,
        )
