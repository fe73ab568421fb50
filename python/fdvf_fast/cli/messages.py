"""The library's remedies name Python keywords; on the command line they must name flags."""

import os
import re
import shlex
from argparse import Namespace

from fdvf_fast.cli.inputs import policy_files
from fdvf_fast.cli.parser import READER_SHORTCUTS

_KEYWORDS = (
    "episode|step|observation|action|reward|propensity|behavior|available|truncated|cluster|by|per"
)
_SETTINGS = "outcome|features|folds|memory|horizon|discount|level|seed|baseline|samples"
_REWRITES = [
    (r"a discount with horizon=None", "--discount without --horizon"),
    (r"\b(episode|step)=None", r"--no-\1"),
    (r"\b(behavior=)?(ff\.)?Inferred\b(\(\))?", "--behavior-inferred"),
    (r"\bPolicy\(action=\.\.\.\)", "--target-rule"),
    (r"\bpropensity=pl\.col\(('[^']*')\)\.exp\(\)", r"--log-propensity \1"),
    (r"""\bstep=pl\.col\(('[^']*')\)\.rank\("dense"\)""", r"--time \1"),
    (r"""\bstep=pl\.col\('[^']*'\)\.str\.to_datetime\(("[^"]*")\)""", r"--date-format \1"),
    (r"\breward=pl\.col\('[^']*'\)(\.fill_nan\(0\))?\.fill_null\(0\)", "--missing-reward 0"),
    (r"\boutcome=pl\.col\('[^']*'\)\.max\(\)\.fill_null\(0\)", "--missing-reward 0"),
    (r" For the value in the last row, pass outcome=.*?\.last\(\)\.", ""),
    (r", or pass Metric\(outcome=True\)", ""),
    (r"\boutcome=False", "--no-outcome"),
    (r"\bmethod=FDVF\(Lags\(\), stationary=True\)", "--method fdvf --stationary"),
    (r"\bFDVF\(Beliefs\(\)\)", "--method fdvf --beliefs"),
    (r"\ba larger ridge\b", "a larger --ridge"),
    (r", or settings such as FDVF\(.*\)", ""),
    (r"\b(give|to) Counts\b", r"\1 --behavior-counts"),
    (r"\bsample_weight=", "--sample-weight"),
    (r"\bLogs\(memory=m\)", "--memory"),
    (r"\bstationary=True", "--stationary"),
    (r'\bmethod="(\w+)" or "(\w+)"', r"--method \1 or \2"),
    (r'\bmethod="(\w+)"', r"--method \1"),
    (r"\bepisode=\[\.\.\.\]", "--episode A,B"),
    # With a value after it, `step=3` quotes a row of the data, and must stay.
    (rf"(?<![\w'\"/])({_KEYWORDS}|{_SETTINGS})=(?=[ ,;]|\.(?!\d)|$)", r"--\1"),
    (rf"(?<=[Pp]ass )({_SETTINGS})=(?=\d)", r"--\1 "),
]
_PAIR = r'"([a-z]+_[a-z_]+|separator|encoding)": ("(?:[^"\\]|\\.)*"|True|False|\w+)'
_READ_OPTIONS = re.compile(rf"(?:read_options=)?\{{{_PAIR}(?:, {_PAIR})*\}}|{_PAIR}")


def in_flags(message: str, flags: Namespace) -> str:
    about_policy = any(os.path.abspath(path) in message for path in policy_files(flags))
    prefix = "--policy-" if about_policy else "--"

    def reader_flags(options: re.Match[str]) -> str:
        return " ".join(_flag(prefix, *pair) for pair in re.findall(_PAIR, options[0]))

    message = _READ_OPTIONS.sub(reader_flags, message)
    for keyword, flag in _REWRITES:
        message = re.sub(keyword, flag, message)
    return message


def _flag(prefix: str, key: str, value: str) -> str:
    written = shlex.quote(value[1:-1].replace('\\"', '"')) if value.startswith('"') else value
    if key not in READER_SHORTCUTS or value == "False":
        return f"{prefix}read-option {key}={written}"
    return prefix + key.replace("_", "-") + f" {written}" * (value != "True")
