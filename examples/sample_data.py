"""Writes the made-up logs that the manual uses: python examples/sample_data.py [FOLDER]

Each comes from a simulator with a hidden state, so a policy's true value can be found too.
"""

import sys
from collections.abc import Callable
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl

import fdvf_fast as ff

SUBSCRIPTION = ff.read_pomdp(Path(__file__).parent / "subscription.pomdp")
AT_RANDOM = np.full((4, 3), 1 / 3)
USAGE, ACTIONS = ["new", "low", "medium", "high"], ["wait", "support", "promote"]
WEEKS = 20

OFFERS = np.array(["none", "coupon", "call"])
MONTHS, SIGNALS = 8, 26

# A person is tired or fresh, which their mood hints at. A prompt to walk helps only the fresh.
TRIAL = ff.POMDP(
    initial=[0.5, 0.5],
    transition=[[[0.75, 0.25], [0.15, 0.85]], [[0.9, 0.1], [0.2, 0.8]]],
    emission=[[0.8, 0.2], [0.2, 0.8]],
    state_reward=[[4.0, 3.2], [6.0, 8.0]],
    reward_noise=1.0,
)
TRIAL_LOGGER, TRIAL_RULE, DAYS = [[0.6, 0.4], [0.6, 0.4]], [[0.9, 0.1], [0.2, 0.8]], 90


def labelled(column: str, labels: list[str]) -> pl.Expr:
    return pl.col(column).replace_strict(dict(enumerate(labels)))


def subscriptions(customers: int = 5000) -> pl.DataFrame:
    return SUBSCRIPTION.simulate(AT_RANDOM, customers, WEEKS).select(
        customer="episode",
        week="step",
        usage=labelled("observation", USAGE),
        action=labelled("action", ACTIONS),
        revenue="reward",
        propensity="propensity",
    )


def shop(
    customers: int, seed: int, choose: Callable[[pl.DataFrame], np.ndarray] | None = None
) -> pl.DataFrame:
    """Thirty columns describe a customer each month, and hint at their hidden loyalty.

    A coupon pays at once if loyalty is low, and a call builds it. Offers are made at random, or by
    `choose`, which gives each row's probabilities of `OFFERS`.
    """
    random, loadings = np.random.default_rng(seed), np.linspace(1, 0, SIGNALS) ** 3
    loyalty, months = random.normal(size=customers), []
    country = random.choice(["DE", "FR", "UK"], customers)
    plan, age = random.choice(["basic", "plus"], customers), random.integers(18, 80, customers)
    for month in range(1, MONTHS + 1):
        signals = loyalty[:, None] * loadings + random.normal(size=(customers, SIGNALS))
        rating = 3 + loyalty + random.normal(size=customers)
        rows = pl.DataFrame(
            {
                "customer": np.arange(customers),
                "household": np.arange(customers) // 2,
                "month": f"2024-{month:02}",
                "country": country,
                "plan": plan,
                "age": age,
                "rating": np.where(random.random(customers) < 0.3, np.nan, rating),
                **{f"x{place + 1}": signal for place, signal in enumerate(signals.T)},
            }
        )
        chances = np.tile([0.5, 0.25, 0.25], (customers, 1)) if choose is None else choose(rows)
        offer = (random.random((customers, 1)) > chances.cumsum(1)[:, :-1]).sum(1)
        coupon, call = offer == 1, offer == 2
        profit = 10 + 3 * loyalty - coupon * (0.5 + 2 * loyalty) - call * (1 + (plan == "basic"))
        months.append(
            rows.with_columns(
                offer=OFFERS[offer],
                propensity=chances[np.arange(customers), offer],
                profit=profit + 2 * random.normal(size=customers),
                complaint=random.random(customers) < 0.03 + 0.03 * call,
            )
        )
        loyalty = 0.7 * loyalty + 0.25 * call + 0.7 * random.normal(size=customers)
    return pl.concat(months)


def members() -> pl.DataFrame:
    """The shop's customers, up to the month in which each leaves. A call makes that rarer."""
    rows = shop(3000, seed=3).sort("customer", "month")
    luck = pl.Series(np.random.default_rng(3).random(rows.height))
    rows = rows.with_columns(churned=luck < 0.1 - 0.05 * (pl.col("offer") == "call"))
    return rows.filter(pl.col("churned").shift(fill_value=False).cum_sum().over("customer") == 0)


def visits(patients: int = 2000) -> pl.DataFrame:
    """Those at risk get more calls and larger doses, which both help. The unwell drop out."""
    random, weeks, here = np.random.default_rng(4), [], np.ones(patients, bool)
    age, illness = random.integers(40, 90, patients), random.normal(size=patients)
    for week in range(6):
        risk = 1 / (1 + np.exp(-illness))
        call = random.random(patients) < 0.2 + 0.5 * risk
        dose = np.clip(10 + 15 * risk + 8 * random.normal(size=patients), 0, 40)
        wellbeing = 9 - age / 30 - illness + call * (2 * risk - 1) + 0.04 * dose
        wellbeing += random.normal(size=patients)
        lost = (random.random(patients) < 0.03 + 0.1 * (wellbeing < 6)) & (week < 5)
        seen = {"patient": np.arange(patients), "week": week, "age": age, "risk": risk}
        done = {"call": call, "dose": dose, "wellbeing": wellbeing, "lost": lost}
        weeks.append(pl.DataFrame(seen | done).filter(here))
        here, illness = here & ~lost, 0.7 * illness + 0.7 * random.normal(size=patients)
    return pl.concat(weeks)


def trial(people: int = 40) -> pl.DataFrame:
    return TRIAL.simulate(TRIAL_LOGGER, people, DAYS).select(
        Person=pl.format("P{}", pl.col("episode") + 1),
        Date=(date(2024, 3, 1) + pl.duration(days="step")).dt.strftime("%d.%m.%Y"),
        Mood=labelled("observation", ["low", "good"]),
        Prompt=labelled("action", ["no", "yes"]),
        Chance="propensity",
        Km=pl.col("reward").round(1),
    )


def write(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    subscriptions().write_csv(folder / "subscriptions.csv")
    shop(2000, seed=1).write_parquet(folder / "pilot.parquet")
    shop(3000, seed=2).write_parquet(folder / "shop", partition_by="month")
    members().write_parquet(folder / "members.parquet")
    visits().write_parquet(folder / "visits.parquet")
    # As a European spreadsheet saves them.
    rule = pl.DataFrame(TRIAL_RULE, ["no", "yes"], orient="row")
    rule = rule.insert_column(0, pl.Series("Mood", ["low", "good"]))
    for name, title, rows in ("trial", "Walking study\n", trial()), ("by_mood", "", rule):
        text = title + rows.write_csv(separator=";", decimal_comma=True)
        (folder / f"{name}.csv").write_text(text)


if __name__ == "__main__":
    write(Path(sys.argv[1] if len(sys.argv) > 1 else "data"))
