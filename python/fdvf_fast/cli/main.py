"""A command that fails ends with one line and an exit code."""

import io
import os
import sys
from collections.abc import Sequence

from fdvf_fast.cli.commands import run
from fdvf_fast.cli.messages import in_flags
from fdvf_fast.cli.parser import PROGRAM, UsageError, make_parser
from fdvf_fast.errors import InputError
from fdvf_fast.wording import printable

FAILED, MISUSED = 1, 2
# A shell reports these for a process that SIGINT or SIGPIPE ends.
INTERRUPTED, PIPE_CLOSED = 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A label that the terminal's encoding lacks must not cost the result.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments = make_parser().parse_args(argv)
        try:
            run(arguments)
        except InputError as error:
            return _fail(in_flags(str(error), arguments))
        sys.stdout.flush()
    except UsageError as error:
        return _fail(str(error), MISUSED)
    except KeyboardInterrupt:
        return INTERRUPTED
    except MemoryError:
        return _fail("Out of memory.")
    except OSError as error:
        try:
            sys.stdout.flush()
        except OSError:
            # Python flushes standard output at exit, and would complain if that failed again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED if isinstance(error, BrokenPipeError) else _fail(str(error))
    return 0


def _fail(message: str, code: int = FAILED) -> int:
    print(f"{PROGRAM}: error: {printable(' '.join(message.splitlines()))}", file=sys.stderr)
    return code
