"""The flexible classifier that models of actions use: scikit-learn's, cross-fitted and blended."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax
from threadpoolctl import ThreadpoolController

from fdvf_fast.arrays import Flags, Floats, Integers, Singles
from fdvf_fast.behavior.predictors import FOLDS
from fdvf_fast.threads import ordered_map

AMPLE_ROWS = 20_000
"""With more rows, two folds and one penalty are enough."""
LEAST_SHARE = 0.03
"""A model with a smaller share in the blend is not worth asking."""
CLEAR_GAIN = 1.5
"""Trees are slow, so they are asked only if they add so many standard errors to the likelihood."""


@cache
def _threads() -> ThreadpoolController:
    # Importing it takes longer than most evaluations.
    import sklearn.ensemble  # noqa: F401

    return ThreadpoolController()


def boosted_trees(
    values: Any, classes: Integers, weight: Floats | None = None, **given: Any
) -> Any:
    """Fits scikit-learn's gradient boosting to `values` [rows, columns], which may have gaps."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    settings = {"learning_rate": 0.3, "max_iter": 60, "min_samples_leaf": 5, "l2_regularization": 1}
    if weight is None or np.ptp(weight) == 0:
        weight = None
    else:
        # It takes a slow pass over the rows for each edge between weighted bins.
        settings["max_bins"] = 24
    model = HistGradientBoostingClassifier(early_stopping=False, random_state=0, **settings | given)
    # Its sums would otherwise depend on the number of threads.
    with _threads().limit(limits=1, user_api="openmp"):
        return model.fit(np.where(np.isnan(values).all(0), 0, values), classes, weight)


def logistic(features: Singles, classes: Integers, weight: Floats, penalty: float) -> Any:
    """Fits scikit-learn's logistic regression, with a ridge of this strength."""
    from sklearn.linear_model import LogisticRegression

    is_small = features.shape[1] * classes.max() ** 2 <= 300
    model = LogisticRegression(C=1 / penalty, solver="newton-cholesky" if is_small else "newton-cg")
    # Held-out rows judge the fit, whether or not it has converged.
    with warnings.catch_warnings(action="ignore"):
        return model.fit(features.astype(float if is_small else np.float32), classes, weight)


class Examples(NamedTuple):
    """Rows to classify, as `features` for regressions and as `values` for trees."""

    features: Singles | None
    values: Singles
    fold: Integers

    def among(self, rows: Flags) -> "Examples":
        features = None if self.features is None else self.features[rows]
        return Examples(features, self.values[rows], self.fold[rows])


@dataclass(frozen=True)
class Classifier:
    """A blend of models by their held-out likelihood (van der Laan, Polley & Hubbard 2007)."""

    by_fold: Sequence[Sequence[Any]]
    """Each fold has its trees and then its regressions, which were fitted to the other folds."""
    shares: Floats
    rates: Floats
    """These are the classes' frequencies, which stand in where a fold has nothing to learn from."""

    @staticmethod
    def of(examples: Examples, classes: Integers, weight: Floats) -> "Classifier":
        folds, penalties = (2, [1]) if len(classes) > AMPLE_ROWS else (FOLDS, [1, 10, 100])
        features, values, fold = examples
        small: dict[str, Any] = {"max_leaf_nodes": 8, "min_samples_leaf": 20}
        alone: dict[str, Any] = small | {
            "l2_regularization": 10,
            "max_iter": 30,
            "learning_rate": 0.45,
        }
        beside: dict[str, Any] = alone | {"max_iter": 24, "learning_rate": 0.3}

        def fitted(held_out: int) -> list[Any]:
            rows = fold % folds != held_out
            known = classes[rows], weight[rows]
            if len(np.unique(classes[rows])) < 2:
                return []
            if features is None:
                return [boosted_trees(values[rows], *known, **alone)]
            regressions = (logistic(features[rows], *known, penalty) for penalty in penalties)
            return [boosted_trees(values[rows], *known, **beside), *regressions]

        rates = np.bincount(classes, weight) / weight.sum()
        each = np.eye(1 if features is None else 1 + len(penalties))
        by_fold, shares = list(ordered_map(fitted, range(folds))), np.ones(1)
        if features is not None:
            likelihoods = np.array(
                [Classifier(by_fold, one, rates).chance(examples, classes) for one in each]
            ).clip(1e-6)
            shares, plain = _blend(likelihoods, weight), _blend(likelihoods[1:], weight)
            gain = weight * np.log((shares @ likelihoods) / (plain @ likelihoods[1:]))
            # Mixing with any other model wins back some of what the slopes' own noise costs.
            allowed = weight.mean() * features.shape[1] * (len(rates) - 1) / 2
            if gain.sum() <= allowed + CLEAR_GAIN * np.linalg.norm(gain):
                shares = np.append(0, plain)
        return Classifier(by_fold, shares, rates)

    def chance(self, examples: Examples, classes: Integers) -> Floats:
        """Gives each row's probability of its class, by the models that never saw its fold."""
        found = np.append(self.rates, 0)[np.minimum(classes, len(self.rates))]
        for fold, models in enumerate(self.by_fold):
            rows = np.flatnonzero(examples.fold % len(self.by_fold) == fold)
            if not (models and len(rows)):
                continue
            known = models[0].classes_
            place = known.searchsorted(classes[rows]).clip(max=len(known) - 1)
            found[rows] = (known[place] == classes[rows]) * sum(
                share * _chances(model, examples, rows)[place, np.arange(len(rows))]
                for share, model in zip(self.shares, models, strict=True)
                if share
            )
        return found


def _chances(model: Any, examples: Examples, rows: Integers) -> Any:
    """Gives some rows' probabilities, as [classes, rows]."""
    if examples.features is None or not hasattr(model, "coef_"):
        with _threads().limit(limits=1, user_api="openmp"):
            return model.predict_proba(examples.values[rows]).T
    # Copying the rows in double precision would cost more than the product of all.
    scores = (model.coef_.astype(np.float32) @ examples.features.T).take(rows, axis=1)
    scores = scores + model.intercept_[:, None]
    return softmax(scores if len(scores) > 1 else scores * [[0], [1]], axis=0)


def _blend(likelihoods: Floats, weight: Floats) -> Floats:
    """Gives the models' shares in the likeliest mixture, from their [models, rows]."""
    shares = np.full(len(likelihoods), 1 / len(likelihoods))
    for _ in range(200 * (len(shares) > 1)):
        shares *= (likelihoods @ (weight / (shares @ likelihoods))) / weight.sum()
    shares *= shares >= LEAST_SHARE
    return shares / shares.sum()
