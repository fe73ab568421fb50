"""The README's job. Its log comes from a model, so each gain can be set beside the true one."""

import numpy as np
import polars as pl

import fdvf_fast as ff
from sample_data import ACTIONS, AT_RANDOM, SUBSCRIPTION, WEEKS, subscriptions

METHODS = {
    "auto": "auto (the default)",
    "fqe": "fitted Q-evaluation",
    "wpdis": "importance sampling",
}
STORY = """\
A subscriber's goodwill is hidden: the log shows only usage, the action and the revenue.
Promotions sell more now and wear goodwill down, and support does the opposite.
The log acted at random. Should all but the heavy users get support, or promotions?
"""
MORAL = f"""
Fitted Q-evaluation takes usage for the state, so it sees the sales but not the wear.
Importance sampling multiplies {WEEKS} ratios, so it rests on a few customers.
The default reads the hidden state from the weeks before and after each decision."""


def true_gain(action: str) -> float:
    table = np.eye(len(ACTIONS))[[ACTIONS.index(name) for name in [action] * 3 + ["wait"]]]
    return SUBSCRIPTION.value(table, WEEKS) - SUBSCRIPTION.value(AT_RANDOM, WEEKS)


def main() -> None:
    columns = {"episode": "customer", "step": "week", "observation": "usage", "reward": "revenue"}
    logs = ff.Logs(subscriptions(), **columns)
    light = pl.when(pl.col("usage") != "high")
    policies = {
        action: ff.Policy(action=light.then(pl.lit(action)).otherwise(pl.lit("wait")))
        for action in ("support", "promote")
    }
    print(STORY, ff.compare(logs, policies), sep="\n")

    gains = ff.compare(logs, policies, list(METHODS)).differences(joint=True)
    for name in policies:
        print(f"\n{name:<24}{'gain':>7}{'95% interval':>20}")
        print(f"  {'the truth':<22}{true_gain(name):+7.2f}")
        for row in gains.filter(policy=name).iter_rows(named=True):
            interval = f"{row['lower']:+.2f} to {row['upper']:+.2f}"
            flag = "" if row["reliable"] else "  marked unreliable"
            print(f"  {METHODS[row['method']]:<22}{row['difference']:+7.2f}{interval:>20}{flag}")
    print(MORAL)


if __name__ == "__main__":
    main()
