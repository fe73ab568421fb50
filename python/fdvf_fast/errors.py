"""The error for bad input, and the warning attached to results."""

from dataclasses import dataclass

from fdvf_fast.stored import Stored


class InputError(ValueError):
    """The logs, a policy, a model or a setting cannot be used as given."""


@dataclass(frozen=True)
class Notice(Stored):
    """A warning on a result: a stable `code`, what was seen, and what to do about it.

    `unreliable` is true when it is evidence that the interval may miss.
    """

    code: str
    message: str
    remedy: str
    unreliable: bool = False

    def __str__(self) -> str:
        return f"[{self.code}] {self.message} {self.remedy}"
