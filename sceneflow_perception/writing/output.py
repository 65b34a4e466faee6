"""The one rule for every output that a user names."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from sceneflow_perception import interrupts
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.writing import marks
from sceneflow_perception.writing.atomic import staged, unused_name


class Entries(NamedTuple):
    """A folder's entries whose names match a regular expression, and any such that might be added."""

    folder: Path
    names: str

    def paths(self, added: Iterable[str] = ()) -> list[Path]:
        names = (*(entry.name for entry in self.folder.glob("*")), *added)
        return [self.folder / name for name in names if re.fullmatch(self.names, name)]


Input = Path | Entries
"""What something is read from. A path counts even while it is absent, and a folder with all that is below it."""


class Output:
    """A file or folder to write. Making one checks the place, so that a refusal comes before the work.

    1. It neither is, holds nor lies in any of the `inputs`, by whatever links.
    2. It replaces only files that are shown to be ours: by a seal, a manifest, or a mark that `recognise` knows.
    3. It replaces those only with `force`, and only with a finished result. An unfinished one is put beside them.
    """

    def __init__(
        self,
        path: str | Path,
        force: bool = False,
        inputs: Iterable[Input] = (),
        *,
        folder: bool = False,
        recognise: Callable[[Path], bool] = lambda _: False,
    ) -> None:
        self.path, self._target = Path(path), Path(os.path.realpath(path))
        self._force, self._inputs, self._folder, self._recognise = force, list(inputs), folder, recognise
        self._check()

    @contextmanager
    def draft(self, *, finished: bool = True) -> Iterator[Path]:
        """Where to write. After an error nothing of it is left, and what it was to replace is untouched."""
        destination, obstacle = self._target, None

        def choose() -> Path:
            nonlocal destination, obstacle
            part = interrupts.stopped_after()
            try:
                self._check()  # the place may have changed during the work
            except (SceneFlowError, OSError) as error:
                obstacle = error
            if obstacle or ((part or not finished) and self._is_taken()):
                destination = unused_name(self._target, "new" if obstacle else "interrupted")
            kept = f"{self.path if destination == self._target else destination}{f' ({part})' * bool(part)}"
            interrupts.kept.append(kept if destination == self._target else f"{kept} beside the earlier {self.path}")
            return destination

        with staged(self.path, choose) as draft:
            yield draft
        if obstacle:
            raise SceneFlowError(f"the result is in {destination}, as things changed during the work: {obstacle}")

    def write_text(self, text: str, opening: str, closing: str, *, finished: bool = True) -> None:
        """The seal follows the text, between `opening` and `closing`."""
        with self.draft(finished=finished) as draft:
            draft.write_text(text, encoding="utf-8", errors="backslashreplace")
            marks.seal(draft, opening.encode(), closing.encode())

    def write_json(self, text: str, *, finished: bool = True) -> None:
        """`text` is an object with members. The seal becomes its last one."""
        self.write_text(text.rstrip().removesuffix("}").rstrip(), ',\n  "seal": "', '"\n}\n', finished=finished)

    def _is_taken(self) -> bool:
        return any(self._target.iterdir()) if self._target.is_dir() else self._target.exists()

    def _check(self) -> None:
        sources = [path for source in self._inputs for path in self._paths(source)]
        for source, real in ((source, Path(os.path.realpath(source))) for source in sources):
            if self._target.is_relative_to(real) or (real.exists() and real.is_relative_to(self._target)):
                raise _harms(self.path, source)
        self._check_place()
        if not self._is_taken():
            return
        if foreign := next(self._foreign_files(), None):
            culprit = "it" if foreign == self._target else f"{foreign.relative_to(self._target)} in it"
            raise SceneFlowError(
                f"{self.path} exists, and {culprit} is not an unchanged output of sceneflow; "
                "choose another name, or move it away"
            )
        ours = {_inode(file) for file in marks.files_in(self._target)}
        for file in (file for source in sources for file in reachable_files(source)):
            if _inode(file) in ours:
                raise _harms(self.path, file)
        if not self._force:
            raise SceneFlowError(f"{self.path} exists; choose another name, or pass --force to replace it")

    def _check_place(self) -> None:
        target = self._target
        parent = next((parent for parent in target.parents if parent.exists()), target)
        if target.is_dir() and not self._folder:
            raise SceneFlowError(f"{self.path} is a folder; name a file")
        if self.path.exists() and not (target.is_file() or target.is_dir()):
            raise SceneFlowError(f"{self.path} is a device or a pipe; name an ordinary file")
        if os.path.ismount(target):
            raise SceneFlowError(f"{self.path} is a mount point; name a place inside it")
        if not (parent.is_dir() and os.access(parent, os.W_OK)):
            raise SceneFlowError(f"cannot write {self.path}, as {parent} is not a writable folder; choose another")

    def _paths(self, source: Input) -> list[Path]:
        if isinstance(source, Path):
            return [source]
        folder = source.folder.resolve()
        added = self._target.relative_to(folder).parts[:1] if self._target.is_relative_to(folder) else ()
        return source.paths(added)

    def _foreign_files(self) -> Iterator[Path]:
        target, listed = self._target, marks.read_manifest(self._target)
        for file in marks.files_in(target):
            if file.is_symlink() or not file.is_file():
                ours = False
            elif file == target:  # an empty one, as mktemp makes, has nothing to lose
                ours = not file.stat().st_size or marks.is_sealed(file) or self._recognise(file)
            elif listed:
                ours = file == target / marks.MANIFEST or marks.manifest_line(target, file) in listed
            else:
                ours = self._recognise(file)
            if not ours:
                yield file


def check_distinct(outputs: Iterable[Path]) -> None:
    places: dict[Path, Path] = {}
    for real, inner in sorted((path.resolve(), path) for path in outputs):  # a folder comes before what it holds
        if outer := next((places[each] for each in (real, *real.parents) if each in places), None):
            raise SceneFlowError(f"the output {inner} is, or lies in, the output {outer}; give each a place of its own")
        places[real] = inner


def check_apart(outputs: Collection[Path], inputs: Collection[Path]) -> None:
    """An `Output`'s first rule, for many outputs and many inputs, in linear time."""
    sources = {Path(os.path.realpath(path)): path for path in inputs if path.exists()}
    holders = {parent: path for real, path in sources.items() for parent in real.parents}
    for output in outputs:
        real = Path(os.path.realpath(output))
        if source := holders.get(real) or next(
            (sources[each] for each in (real, *real.parents) if each in sources), None
        ):
            raise _harms(output, source)
    if written := {_inode(file): output for output in outputs for file in reachable_files(output)}:
        for file in (file for path in inputs for file in reachable_files(path)):
            if _inode(file) in written:
                raise _harms(written[_inode(file)], file)


def _harms(output: Path, source: Path) -> SceneFlowError:
    harm = f"destroy the input {source}" if source.is_file() else f"add to or destroy the input at {source}"
    return SceneFlowError(f"writing {output} would {harm}; choose another output")


def reachable_files(path: Path) -> Iterator[Path]:
    below = (Path(folder, name) for folder, _, names in os.walk(path, followlinks=True) for name in names)
    return (file for file in (below if path.is_dir() else [path]) if file.exists())


def _inode(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_dev, status.st_ino
