"""Sets the constants of `auto`'s rule: `python benches/constants.py [--evidence FILE]`.

It records what the rule is shown on the tuning seeds of `verdicts.py`, and then scales one constant
at a time while that lowers a loss. A step must gain clearly, so that chance sets none.
"""

import argparse
import pickle
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from scipy.special import expit

from fdvf_fast.methods.auto import rule
from fdvf_fast.results.intervals import Leeway, confidence_interval
from running import gathered
from verdicts import jobs, judged

COSTS = {"right": -1.0, "wrong": 5.0, "missed": 4.0, "far": 8.0, "log width": 0.5, "log error": 0.2}
CLEAR_STEP = 0.01


def record(job: tuple[str, str, int]) -> list[dict[str, Any]]:
    with patch.object(rule, "weigh", wraps=rule.weigh) as weigh:
        _, gain = judged(*job)
    return [{"case": pickle.dumps((job[0], weigh.call_args.args[0], gain))}]


def scores(evidence: rule.Evidence, truth: float, constants: rule.Constants) -> list[float]:
    """Gives the terms of the loss, with soft edges."""
    weights, _, ratio, selection, slack = rule.weigh(evidence, constants)
    gain, noise = weights @ evidence.gains, np.sqrt(weights @ evidence.covariance @ weights)
    plain = confidence_interval(
        gain, np.hypot(noise, selection), 0.95, 1 / (weights @ (1 / evidence.freedom))
    )
    lower, upper = Leeway(ratio, slack, slack).widened(plain)
    width = upper - lower + 1e-12
    better, worse = expit(40 * np.array([lower, -upper]) / width)
    right = better * (truth > 1e-9) + worse * (truth < -1e-9)
    outside = max(lower - truth, truth - upper) / width
    error = abs(gain - truth) + np.sqrt(evidence.covariance.diagonal().min()) + 1e-12
    soft = [right, better + worse - right, expit(30 * outside), expit(15 * (outside - 0.4))]
    return [*soft, np.log(width), np.log(error)]


def loss(cases: list[tuple[str, rule.Evidence, float]], constants: rule.Constants) -> float:
    """The random worlds count as much as all other groups together."""
    costs = np.array([scores(*case[1:], constants) for case in cases]) @ list(COSTS.values())
    is_random = np.array([group == "random" for group, *_ in cases])
    return float(costs[is_random].mean() + costs[~is_random].mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--evidence", type=Path, help="a file that keeps what was recorded")
    path = parser.parse_args().evidence
    if path and path.exists():
        cases = pickle.loads(path.read_bytes())
    else:
        asked = jobs(["random"], 0, 25) + jobs(["given", "development", "runs"], 0, 4)
        cases = [pickle.loads(case) for case in gathered(record, asked)["case"]]
        if path:
            path.write_bytes(pickle.dumps(cases))
    best, least = rule.CONSTANTS, loss(cases, rule.CONSTANTS)
    for name in best._fields:
        for factor in 1.25, 0.8:
            while True:
                tried = best._replace(**{name: round(getattr(best, name) * factor, 3)})
                if (found := loss(cases, tried)) > least - CLEAR_STEP:
                    break
                best, least = tried, found
        print(f"{name}: {getattr(best, name)} (loss {least:.3f})", flush=True)


if __name__ == "__main__":
    main()
