"""A small clinic whose log can have every feature at once, with a known gain."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

import fdvf_fast as ff
from estimates import codes

col = pl.col
FORMS = ["action", "probabilities", "table", "function", "model", "learner"]
EFFECT, STEPS = 0.5, 3


class Threshold:
    """Stands for a fitted model: it treats grades from 1."""

    def predict(self, rows):
        return (np.asarray(rows, float)[:, 0] >= 1).astype(int)


@dataclass(frozen=True)
class Clinic:
    """Treating pays `EFFECT`. The log treats half the time, and the policy from grade 1 on."""

    seed: int = 0
    columns: bool = False
    form: str = "action"
    weights: bool = False
    clusters: bool = False
    available: bool = False
    truncated: bool = False
    barred: bool = False
    """Whether the top grade was never treated."""
    episodes: int = 2500

    @cached_property
    def rows(self):
        random, count = np.random.default_rng(self.seed), self.episodes * STEPS
        episode, step = np.divmod(np.arange(count), STEPS)
        grade = random.choice(4, count, p=[0.3, 0.3, 0.3, 0.1])
        free = random.random(count) < 0.8 if self.available else np.ones(count, bool)
        chance = np.where(free & ~(self.barred & (grade == 3)), 0.5, 0.0)
        action = (random.random(count) < chance).astype(int)
        pulse = random.normal(size=count)
        lost = random.random(self.episodes)[episode] < 0.2 * self.truncated
        return pl.DataFrame(
            {
                "episode": episode,
                "step": step,
                "grade": grade,
                "pulse": pulse,
                "noise": random.normal(size=count)
                if self.columns
                else random.integers(2, size=count),
                "bill": action * (random.random(count) < 0.6),
                "action": action,
                "propensity": np.where(action, chance, 1 - chance),
                "reward": EFFECT * action
                + 0.2 * grade
                + 0.3 * pulse
                + random.normal(0, 0.5, count),
                "free": free,
                "lost": lost,
                "ward": episode // 5,
                "weight": random.uniform(0.5, 2, self.episodes)[episode],
            }
        ).filter(~col("lost") | (col("step") < STEPS - 1))

    @property
    def gain(self):
        return EFFECT * STEPS * 0.2 * (0.8 if self.available else 1)

    def logs(self, *more, rows=None):
        return ff.Logs(
            self.rows if rows is None else rows,
            observation=["grade", *["pulse"] * self.columns, *more],
            sample_weight="weight" if self.weights else None,
            cluster="ward" if self.clusters else None,
            available="free" if self.available else None,
            truncated="lost" if self.truncated else None,
        )

    def policy(self, labels=(0, 1)):
        treats = col("grade") >= 1
        chosen = pl.when(treats).then(pl.lit(labels[1])).otherwise(pl.lit(labels[0]))
        table = {"grade": range(4), "action": [labels[0], *[labels[1]] * 3], "probability": 1.0}
        return {
            "action": lambda: ff.Policy(action=chosen),
            "probabilities": lambda: ff.Policy(
                probabilities={labels[1]: 1.0 * treats, labels[0]: 1.0 * ~treats}
            ),
            "table": lambda: ff.Policy(pl.DataFrame(table)),
            "function": lambda: ff.Policy.from_model(
                lambda rows: rows.select(chosen).to_series(), ["grade"]
            ),
            "model": lambda: ff.Policy.from_model(Threshold(), ["grade"], actions=list(labels)),
            "learner": lambda: ff.Policy.from_learner(lambda rows: ff.Policy(action=chosen), 2),
        }[self.form]()

    def judged(self, logs=None, policy=None, **others):
        """The policy's verdict, with the codes of its warnings."""
        policies = {**others, "new": policy or self.policy()}
        result = ff.compare(logs or self.logs(), policies, horizon=STEPS)
        row = result.verdicts(joint=False).filter(policy="new").row(0, named=True)
        found = result.estimate("new")
        said = " ".join(notice.message for notice in found.warnings)
        return row | {"codes": codes(found), "said": said}
