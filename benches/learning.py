"""What learning gains, against exact values: `python benches/learning.py [--groups ...]`.

For tables, `share` is the learned policy's true gain over what 200 steps of the same ascent reach
on the true model. For trees, `value` is the mean return of 100,000 episodes run with the tree.
A budget is a margin on spending, as a share of what the logging policy spends.
"""

import argparse
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import polars as pl

import fdvf_fast as ff
from accuracy import generated, mean_reward, public, reference
from fdvf_fast.arrays import Floats
from fdvf_fast.model.examples import random_model, random_policy
from fdvf_fast.model.pomdp import tables_of
from running import gathered, show
from verdict_regimes import inert, mood, with_kinds
from wide_logs import described, worlds

EPISODES, STEPS = 20_000, 20
Rows = list[dict[str, Any]]


PUBLIC = {
    "tuning": """gym-pomdps/loadunload.pomdp gym-pomdps/heavenhell_1.pomdp zmdp/term3.pomdp
        zmdp/test05.pomdp zmdp/three_state.pomdp lambda-discrepancy/tmaze5.POMDP
        lambda-discrepancy/4x3.POMDP cheng.D3-1.POMDP cheng.D3-3.POMDP cheng.D4-1.POMDP
        cheng.D4-4.POMDP cheng.D5-1.POMDP concert.POMDP ejs1.POMDP ejs2.POMDP ejs7.POMDP
        hallway.POMDP stand-tiger.95.POMDP 1d.pomdp tiger-grid.POMDP 4x4.95.POMDP network.POMDP
        paint.95.POMDP mini-hall2.intact.POMDP""",
    "held-out": """zmdp/test04.pomdp r-pomdp/light.pomdp
        lambda-discrepancy/fully_observable_tmaze5.POMDP lambda-discrepancy/tmaze2.POMDP
        lambda-discrepancy/tiger-alt-start.POMDP hallway2.POMDP line4-2goals.POMDP ejs3.POMDP
        ejs4.POMDP ejs-ft-counter.POMDP cheng.D3-4.POMDP cheng.D4-2.POMDP""",
    "fresh": """zmdp/test13.pomdp zmdp/term3_strict.pomdp
        lambda-discrepancy/cheese.95_nonterminating.POMDP lambda-discrepancy/shuttle.POMDP
        lambda-discrepancy/fully_observable_tmaze2.POMDP pomdp-solve/tiger.aaai.POMDP ejs5.POMDP
        ejs6.POMDP 1d.noisy.POMDP cheng.D3-2.POMDP cheng.D4-3.POMDP""",
}


@cache
def models(group: str) -> dict[str, Any]:
    """The learner's settings were chosen on `tuning`. Three of `held-out` were examined since."""
    drawn = partial(generated, skewed=True)
    if group == "nine":
        return {case.name: case for case in reference()[:18] if "skewed" not in case.name}
    paths = (path if "/" in path else f"pomdp-org/{path}" for path in PUBLIC[group].split())
    cases = [public(path, skewed=True) for path in paths] + {
        "tuning": [
            drawn("aliased", 12, 4, 3, 4, hidden_reward=0.7, reward_noise=0.3),
            drawn("faint", 5, 40, 4, 7, hidden_reward=1, reward_noise=2),
            drawn("wide", 8, 24, 5, 11, hidden_reward=1, reward_noise=0.5),
            drawn("short", 7, 7, 4, 14, terminal_probability=0.15, hidden_reward=0.5),
        ],
        "held-out": [
            drawn("noisy", 6, 30, 3, 21, hidden_reward=0.8, reward_noise=2),
            drawn("sticky", 10, 5, 4, 22, stickiness=0.9, hidden_reward=1, reward_noise=0.5),
            drawn("ending", 9, 12, 5, 23, terminal_probability=0.08, reward_noise=1),
        ],
    }.get(group, [])
    return {case.name: case for case in cases}


def advantages(model: ff.POMDP, table: Floats) -> Floats:
    """The exact gradient of the value, for each visit to an observation."""
    tables = tables_of(model)
    live, visits = ~tables.terminal, [tables.initial]
    for step in range(STEPS - 1):
        visits.append(
            np.einsum(
                "s,sa,ast->t", visits[-1], tables.emission(step) @ table, tables.transition(step)
            )
            * live
        )
    value, slopes, seen = np.zeros(tables.states), np.zeros(table.shape), np.zeros(len(table))
    for step in reversed(range(STEPS)):
        q = mean_reward(tables, step) + (tables.transition(step) @ (value * live)).T[:, None]
        slopes += np.einsum("s,so,soa->oa", visits[step], tables.emission(step), q)
        seen += visits[step] @ tables.emission(step)
        value = np.einsum("so,oa,soa->s", tables.emission(step), table, q)
    return (slopes - (slopes * table).sum(1, keepdims=True)) / np.maximum(seen, 1e-3)[:, None]


@cache
def attainable(group: str, name: str) -> float:
    model, behavior, _ = models(group)[name].setting()
    best, scale = -np.inf, np.sqrt((behavior * advantages(model, behavior) ** 2).sum(1).mean())
    # Steps of one length go furthest, and ones that shrink as they turn settle on a mix.
    for shrinking in 1, 2:
        table, last, rates = behavior, 0, np.full(len(behavior), 0.4 / scale)
        for _ in range(200):
            slopes = advantages(model, table)
            rates[(table * slopes * last).sum(1) < 0] /= shrinking
            table, last = table * np.exp(np.clip(rates[:, None] * slopes, -1, 1)), slopes
            table = 0.999 * table / table.sum(1, keepdims=True) + 0.001 * behavior
            best = max(best, model.value(table, STEPS))
    return best - model.value(behavior, STEPS)


def table(group: str, name: str, seed: int) -> Rows:
    model, behavior, _ = models(group)[name].setting()
    fit, learned = (
        ff.learn(model.simulate(behavior, EPISODES, STEPS, seed=seed), seed=seed),
        behavior.copy(),
    )
    seen, action, chance = (column.to_numpy() for column in fit.to_polars())
    learned[seen], learned[seen, action] = 0, chance
    gain, (lower, upper) = (
        model.value(learned, STEPS) - model.value(behavior, STEPS),
        fit.gain.interval,
    )
    missed = fit.gain.reliable and not lower - 1e-9 <= gain <= upper + 1e-9
    return [
        {
            "group": group,
            "case": name,
            "share": gain / attainable(group, name),
            "reliable": fit.gain.reliable,
            "missed": missed,
        }
    ]


def rolled_out(
    world: Any, choose: Callable[[pl.DataFrame], Floats], episodes: int = 100_000
) -> float:
    """`choose` gives each row's probabilities."""
    random, numbers = np.random.default_rng(2), 0
    state, alive, total = world.start(random, episodes), np.ones(episodes, bool), 0.0
    for _ in range(world.horizon):
        seen = world.observe(random, state)
        numbers = seen.shape[1] - world.labels
        names = [f"x{j}" for j in range(numbers)] + [f"c{j}" for j in range(world.labels)]
        rows = (
            pl.DataFrame(seen, schema=names)
            .fill_nan(None)
            .with_columns(pl.col("^c.*$").cast(pl.Int64).cast(pl.String))
        )
        action = (random.random((episodes, 1)) > choose(rows).cumsum(1)[:, :-1]).sum(1)
        state, reward, ended = world.move(random, state, action)
        total, alive = total + np.mean(alive * reward), alive & ~np.asarray(ended)
    return float(total)


def tree(group: str, name: str, seed: int) -> Rows:
    world = worlds("usual")[name]
    rows = world.sample(EPISODES, seed)
    logs, actions = described(rows)[0], range(rows["action"].n_unique())
    fit = ff.learn(logs, max_depth=2, seed=seed)
    single = ff.Logs(rows, episode=None, observation=logs.observation)
    myopic = ff.learn(single, max_depth=2, seed=seed)

    def value(learned: Any) -> float:
        return rolled_out(
            world,
            lambda seen: (
                seen.with_columns(learned.to_expr(a).alias(f"p{a}") for a in actions)
                .select("^p.*$")
                .to_numpy()
            ),
        )

    found = {
        "logged": world.value(on_target=False),
        "value": value(fit),
        "myopic": value(myopic),
        "econml": _econml(world, rows),
    }
    missed = (
        not fit.gain.interval[0] - 0.07
        <= found["value"] - found["logged"]
        <= fit.gain.interval[1] + 0.07
    )
    return [
        {
            "group": group,
            "case": name,
            "reliable": fit.gain.reliable,
            "missed": fit.gain.reliable and missed,
        }
        | found
    ]


def _econml(world: Any, rows: pl.DataFrame) -> float | None:
    """`DRPolicyTree` on the immediate reward, if EconML is installed."""
    try:
        from econml.policy import DRPolicyTree
        from sklearn.linear_model import LinearRegression, LogisticRegression
    except ImportError:
        return None

    def numbers(seen: pl.DataFrame) -> Floats:
        return seen.select(pl.col(r"^[xc]\d+$").cast(pl.Float64).fill_null(0)).to_numpy()

    peer = DRPolicyTree(
        max_depth=2,
        model_regression=LinearRegression(),
        model_propensity=LogisticRegression(),
        featurizer=None,
        random_state=0,
    )
    peer.fit(rows["reward"].to_numpy(), rows["action"].to_numpy(), X=numbers(rows))
    return rolled_out(
        world, lambda seen: np.eye(rows["action"].n_unique())[peer.predict(numbers(seen))]
    )


def useless(group: str, name: str, seed: int) -> Rows:
    """Actions do nothing. The learner takes, for each of 200 kinds of row, the action that paid
    more."""
    rows = with_kinds(inert(mood(2000, 10)), [-1, 0, 1])(seed).rows
    rows = rows.with_columns(
        noise=pl.Series(np.random.default_rng(seed).integers(40, size=rows.height))
    )
    logs = ff.Logs(rows, observation=["observation", "noise"])

    def train(seen: pl.DataFrame) -> pl.DataFrame:
        means = (
            seen.group_by("observation", "noise", "action").agg(pl.mean("reward")).sort("reward")
        )
        return (
            means.group_by("observation", "noise")
            .last()
            .select("observation", "noise", "action", probability=1.0)
        )

    if name == "from_learner":
        verdict = (
            ff.compare(logs, {"overfit": ff.Policy.from_learner(train)}, seed=seed)
            .verdicts()["verdict"]
            .item()
        )
        return [{"group": group, "case": name, "claimed": verdict == "better"}]
    fit = ff.learn(logs, max_depth=2 if name == "tree" else None, seed=seed)
    return [
        {
            "group": group,
            "case": name,
            "claimed": fit.gain.reliable and fit.gain.interval[0] > 0,
            "kept": fit.keeps_logging,
        }
    ]


def budget(group: str, name: str, seed: int) -> Rows:
    """A new model for each seed, whose actions cost more as they pay more."""
    form, share = name.split()
    model = random_model(4, 6, 3, seed, hidden_reward=0.5, reward_noise=0.5)
    random, tables = np.random.default_rng(seed), tables_of(model)
    behavior = random_policy(model, seed, exploration=0.7)
    cost = random.exponential(size=(6, 3)) + 5 * mean_reward(tables, 0).mean(0)
    spending = ff.POMDP(tables.initial, tables.transition(0), tables.emission(0), reward=cost)
    rows = model.simulate(behavior, 3000, 8, seed=seed)
    spend = cost[rows["observation"], rows["action"]] * random.exponential(size=rows.height)
    margin = float(share) * spending.value(behavior, 8)
    rewards = ["reward", ff.Metric("spend", greater_is_better=False, margin=margin)]
    depth = 2 if form == "tree" else None
    fit = ff.learn(rows.with_columns(spend=spend), rewards=rewards, max_depth=depth, seed=seed)
    chances = (fit.to_expr(action).alias(str(action)) for action in range(3))
    learned = pl.DataFrame({"observation": range(6)}).with_columns(chances).to_numpy()[:, 1:]
    learned = behavior if fit.keeps_logging else learned
    gain, spent = (each.value(learned, 8) - each.value(behavior, 8) for each in (model, spending))
    found = {"moved": not fit.keeps_logging, "within": spent <= margin, "gain": gain}
    return [{"group": group, "case": name, "spent": spent / abs(margin)} | found]


def run(job: tuple[str, str, int]) -> Rows:
    return {"trees": tree, "useless": useless, "budgets": budget}.get(job[0], table)(*job)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    groups = ["nine", "tuning", "held-out", "fresh", "trees", "useless", "budgets"]
    parser.add_argument("--groups", nargs="+", choices=groups, default=groups)
    parser.add_argument(
        "--only", nargs="+", default=[""], help="cases whose names hold any of these"
    )
    parser.add_argument(
        "--seeds", type=int, default=10, help="ten times as many where actions are useless"
    )
    options = parser.parse_args()
    for group in options.groups:
        names = {
            "trees": lambda: worlds("usual"),
            "useless": lambda: ["table", "tree", "from_learner"],
            "budgets": lambda: ["table 0.01", "table -0.05", "tree 0.01", "tree -0.05"],
        }.get(group, partial(models, group))()
        seeds = range(options.seeds * (10 if group == "useless" else 1))
        names = [name for name in names if any(part in name for part in options.only)]
        runs = gathered(run, [(group, name, seed) for name in names for seed in seeds])
        least = [pl.min("share").alias("least_share")] * ("share" in runs)
        figures = pl.exclude("group", "case").mean(), *least
        show(
            runs.group_by("case", maintain_order=True).agg(*figures),
            runs.group_by("group").agg(*figures),
        )


if __name__ == "__main__":
    main()
