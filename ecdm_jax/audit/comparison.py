"""`Comparison`: several generators, ranked by audits on the same prompts and seeds."""

from dataclasses import dataclass, field
from pathlib import Path

from ecdm_jax.audit.audit import Audit
from ecdm_jax.audit.ranking import Ranking
from ecdm_jax.runtime.presentable import Presentable


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """One generator's place in a ranking.

    Attributes:
        name: The model's, the folder's or the function's.
        score: From 0 to 1: 1 less the mean distance of its rates from what is expected. By adherence, that is the share
            of its images that follow their prompts. A blank or off-subject image misses in full.
        low: The low end of the score's 95% interval. The paired tests can part two whose intervals overlap.
        high: The high end.
        best: Whether it is not shown to be worse than another.
        worse_than: If it is: one that is shown to be better.
        suspected: Whether it looks worse to a reader whose errors were never measured.
        count: How many images it has.
        variety: How much its images of one prompt differ, as a share of the most varied candidate's.
        lost: Where it has lost variety, in words.
        folder: Where its own audit is.
        audit: That audit.
    """

    name: str
    score: float
    low: float
    high: float
    best: bool
    worse_than: str | None
    suspected: bool
    count: int
    variety: float | None
    lost: list[str]
    folder: Path
    audit: Audit = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class Comparison(Presentable):
    """The result of `compare`.

    Attributes:
        ranking: The candidates, best first.
        candidates: The same, in the order in which they were given.
        reason: Why there is no ranking, if there is none.
        notes: What the ranking leaves out, and how far it holds.
    """

    ranking: list[Candidate]
    candidates: list[Candidate] = field(repr=False)
    reason: str | None
    notes: list[str]
    tests: Ranking = field(repr=False, compare=False)

    @property
    def status(self) -> str:
        """Either "ranked" or "undecided"."""
        return "undecided" if self.reason else "ranked"

    @property
    def best(self) -> list[str]:
        """The names of those that are tied for best."""
        return [each.name for each in self.ranking if each.best]
