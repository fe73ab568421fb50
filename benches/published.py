"""Published studies from the `causaldata` package: `python benches/published.py`.

Each is run with five seeds, and with its rows in as many orders. If DoubleML is installed, its
robustness stands beside ours.
"""

from typing import Any

import numpy as np
import polars as pl
from causaldata import nhefs_complete, nsw_mixtape

import fdvf_fast as ff
from running import gathered, show

STUDIES = {
    "NHEFS (3.44, SE 0.53)": (
        *(nhefs_complete, "qsmk", "wt82_71"),
        "sex race age education smokeintensity smokeyrs exercise active wt71",
    ),
    "NSW (1794, SE 671)": (
        *(nsw_mixtape, "treat", "re78"),
        "age educ black hisp marr nodegree re74 re75",
    ),
}


def by_doubleml(rows: pl.DataFrame, action: str, reward: str) -> float | None:
    try:
        from doubleml import DoubleMLData, DoubleMLIRM
        from sklearn.linear_model import LinearRegression, LogisticRegression
    except ImportError:
        return None
    given = rows.drop(action, reward).to_numpy(), rows[reward].to_numpy(), rows[action].to_numpy()
    learners = LinearRegression(), LogisticRegression(solver="newton-cholesky")
    fit = DoubleMLIRM(DoubleMLData.from_arrays(*given), *learners).fit()
    # Its levels are one-sided.
    return float(fit.sensitivity_analysis(level=0.975).sensitivity_params["rva"][0])


def run(job: tuple[str, int]) -> list[dict[str, Any]]:
    name, seed = job
    study, action, reward, columns = STUDIES[name]
    frame, seen = study.load_pandas().data, columns.split()
    rows = pl.DataFrame({key: np.array(frame[key], float) for key in (action, reward, *seen)})
    rows = rows.sample(fraction=1, shuffle=seed > 0, seed=seed)
    logs = ff.Logs(rows, episode=None, step=None, observation=seen, action=action, reward=reward)
    policies = {key: ff.Policy(action=pl.lit(dose)) for key, dose in {"all": 1, "none": 0}.items()}
    result = ff.compare(logs, policies, behavior=ff.Inferred(), baseline="none", seed=seed)
    found = result.verdicts(joint=False).filter(policy="all").select("difference", "stderr")
    robustness = result.sensitivity().filter(policy="all")["robustness"].item()
    peers = {"robustness": robustness, "DoubleML's": by_doubleml(rows, action, reward)}
    return [{"study": name} | found.row(0, named=True) | peers]


if __name__ == "__main__":
    show(gathered(run, [(name, seed) for name in STUDIES for seed in range(5)]))
