"""From a 30-column export and a boosted model to the report. Run sample_data.py first."""

import polars as pl
from sklearn.ensemble import HistGradientBoostingClassifier

import fdvf_fast as ff

columns = ["country", "plan", "age", "rating", *(f"x{n}" for n in range(1, 27))]
pilot = pl.read_parquet("data/pilot.parquet").cast({pl.String: pl.Categorical})
paid = pilot.filter(pl.col("profit") > pl.col("profit").median().over(pl.col("x1").round()))
model = HistGradientBoostingClassifier(max_iter=20).fit(paid[columns], paid["offer"])

parts = {"episode": "customer", "step": "month", "action": "offer", "reward": "profit"}
logs = ff.Logs("data/shop", observation=columns, cluster="household", **parts)
complaints = ff.Metric("complaint", greater_is_better=False, margin=0.05)
result = ff.compare(logs, {"boosted": ff.Policy.from_model(model)}, rewards=["profit", complaints])
print(result)
result.report("boosted.html")
