"""Outputs that appear whole or not at all, and replace nothing unasked."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import permutations
from pathlib import Path
from tempfile import TemporaryDirectory

from sceneflow_perception.errors import SceneFlowError


def check_output(
    path: str | Path,
    force: bool,
    inputs: Iterable[str | Path] = (),
    *,
    folder_of: Callable[[str], object] | None = None,
) -> None:
    """Refuse an output that exists, unless `force`; and even then one that is or holds an input.

    For an output that is a folder, `folder_of` tells the names that it consists of. A folder with others is refused.
    """
    path = Path(path)
    names = sorted(file.name for file in path.iterdir()) if path.is_dir() else None
    if not path.exists() or (folder_of and names == []):
        return
    for source in inputs:
        if Path(source).resolve().is_relative_to(path.resolve()) or path.resolve().parent == _bag_folder(Path(source)):
            raise SceneFlowError(f"writing {path} would destroy the input {source}; choose another output")
    if names is not None:
        if folder_of is None:
            raise SceneFlowError(f"{path} is a folder; name a file")
        if others := [name for name in names if not folder_of(name)]:
            raise SceneFlowError(f"{path} exists and holds other files, such as {others[0]}; choose another name")
    if not force:
        raise SceneFlowError(f"{path} exists; choose another name, or pass --force to replace it")


def check_distinct(outputs: Iterable[Path]) -> None:
    for inner, outer in permutations(outputs, 2):
        if inner.resolve().is_relative_to(outer.resolve()):
            raise SceneFlowError(f"the output {inner} is, or lies in, the output {outer}; give each a place of its own")


def _bag_folder(source: Path) -> Path | None:
    return source.resolve() if (source / "metadata.yaml").exists() else None


@contextmanager
def staged(path: str | Path, force: bool = False, *, folder: bool = False) -> Iterator[Path]:
    """A scratch path of the same name to write a file or folder at. It becomes `path` if the block ends well."""
    anything = bool if folder else None
    check_output(path, force, folder_of=anything)
    target = Path(path).resolve()
    if target.exists() and not (target.is_file() or target.is_dir()):
        raise SceneFlowError(f"{path} is a device or a pipe; name an ordinary file")
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f"{target.name[:100]}.partial-", dir=target.parent) as scratch:
        draft = Path(scratch) / target.name
        yield draft
        check_output(path, force, folder_of=anything)  # it may have appeared in the meantime
        if target.is_dir():
            shutil.rmtree(target)
        elif draft.is_dir():
            target.unlink(missing_ok=True)
        draft.replace(target)


def write_text(path: str | Path, text: str, force: bool = False) -> None:
    with staged(path, force) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")
