"""The flexible classifier that models of actions use."""

from typing import Any

import numpy as np

from fdvf_fast.arrays import Integers


def boosted_trees(values: Any, classes: Integers) -> Any:
    """Fits scikit-learn's gradient boosting to `values` [rows, columns], which may have gaps."""
    # Importing it takes longer than most evaluations.
    from sklearn.ensemble import HistGradientBoostingClassifier

    model = HistGradientBoostingClassifier(
        learning_rate=0.3,
        max_iter=60,
        min_samples_leaf=5,
        l2_regularization=1,
        early_stopping=False,
    )
    return model.fit(np.where(np.isnan(values).all(0), 0, values), classes)
