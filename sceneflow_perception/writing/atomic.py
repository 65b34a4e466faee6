"""Files and folders that appear whole or not at all."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from sceneflow_perception.interrupts import deferred


@contextmanager
def naming_full_disk(path: str | Path) -> Iterator[None]:
    """The system's error for a failed write names no file."""
    try:
        yield
    except Exception as error:  # not all of FFmpeg's are OSErrors
        if (number := getattr(error, "errno", None)) not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(f"cannot write {path} ({os.strerror(number)}); make room, or choose another place") from error


@contextmanager
def staged(path: Path, destination: Callable[[], Path] | None = None) -> Iterator[Path]:
    """A scratch path of the same name, for a file or folder that replaces `path` if the block ends well.

    `destination` may choose another place beside it, at that moment. A path that a user names needs an `Output`.
    """
    target = path.resolve()
    with naming_full_disk(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=f"{target.name[:100]}.partial-", dir=target.parent) as scratch:
            draft = Path(scratch, path.name if path.is_symlink() else target.name)
            yield draft
            with deferred():
                target = destination() if destination else target
                if target.exists() and (target.is_dir() or draft.is_dir()):  # a rename replaces only file by file
                    target.rename(unused_name(draft, "old"))
                draft.replace(target)


def unused_name(path: Path, label: str) -> Path:
    """NAME.label.SUFFIX beside `path`, or NAME.label-2.SUFFIX and so on."""
    names = (path.with_name(f"{path.stem}.{label}{f'-{n}' * (n > 1)}{path.suffix}") for n in count(1))
    return next(name for name in names if not os.path.lexists(name))
