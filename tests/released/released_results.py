"""Results that are small enough to store. Run by a release, this writes them into a folder."""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import polars as pl

import fdvf_fast as ff


def rows(seed=0, count=1200):
    """Selling pays where x is above 0, unless the plan is "free"."""
    random = np.random.default_rng(seed)
    x, plan = random.normal(size=count), random.choice(["free", "pro"], count // 2).repeat(2)
    action = random.choice(["sell", "wait"], count)
    effect = (action == "sell") * np.where((x > 0) & (plan == "pro"), 2, -2)
    return pl.DataFrame(
        {"x": x, "plan": plan, "high": x > 0, "action": action, "cost": 1.0 * (action == "sell")}
    ).with_columns(
        episode=pl.int_range(count) // 2,
        step=pl.int_range(count) % 2,
        reward=effect + random.normal(size=count),
        propensity=0.5,
    )


def results():
    wide, labelled = (ff.Logs(rows(), observation=["plan", name]) for name in ("x", "high"))
    targets = {action: ff.Policy(action=pl.lit(action)) for action in ("sell", "wait")}
    metrics = ["reward", ff.Metric("cost", greater_is_better=False, margin=0.1)]
    return {
        "estimate": ff.evaluate(wide, targets["sell"]),
        "segments": ff.compare(labelled, targets, ["pdis"], rewards=metrics, by="plan"),
        "tree": ff.learn(wide),
        "table": ff.learn(labelled),
    }


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for name, result in results().items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(result))
        (folder / f"{name}.json").write_text(json.dumps(result.to_dict()) + "\n")
        if name in ("tree", "table"):
            result.save(folder / f"{name}_policy.json")
            (folder / f"{name}_policy.pickle").write_bytes(pickle.dumps(result.policy))
