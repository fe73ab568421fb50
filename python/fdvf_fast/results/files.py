"""A file is written whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from fdvf_fast.errors import InputError


def check_destination(path: str | os.PathLike[str]) -> Path:
    """Lets a caller refuse a path before the long work whose result it is to hold."""
    destination = Path(path).expanduser()
    if destination.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder.")
    if not destination.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {destination.parent} does not exist.")
    return destination


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Opens a file that takes the place of `path` once it is complete."""
    destination = check_destination(path)
    if destination.exists() and not destination.is_file():
        # Renaming onto a pipe or a device would destroy it.
        with destination.open("wb") as file:
            yield file
        return
    destination = destination.resolve()
    draft = destination.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            if destination.exists():
                shutil.copymode(destination, draft)
            yield file
        draft.replace(destination)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        draft.unlink(missing_ok=True)
