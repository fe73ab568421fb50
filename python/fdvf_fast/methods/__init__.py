"""One file per family of estimators."""
