import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

# The twins' matrices are small, and spare BLAS threads spin while other tests want the core.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of public models, logs and reference values, which is not part of the project."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "cases").is_dir():
        pytest.skip("../shared is absent")
    return folder


@pytest.fixture(autouse=True, scope="session")
def _interruptible():
    """A background job inherits an ignored SIGINT, which tests of Ctrl-C need to raise."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(scope="module")
def unaudited():
    """For tests of one estimator. The run of `auto` that checks it would take most of their time,
    and its kernels, warnings and floors could be taken for the estimator's own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fdvf_fast.methods.audit.MOST_ROWS", 0)
        patch.setattr("fdvf_fast.answers.checked.UNSEEN_EVENTS", 0)
        yield
