"""The name under which each input's outputs go."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain, count
from pathlib import Path

_BAG_SUFFIXES = (".mcap", ".db3", ".bag")
_MOST_FOLDERS = 6


def recording_path(path: Path) -> Path:
    """Absolute, but through the links that the user named."""
    path = Path(os.path.normpath(path.expanduser().absolute()))
    return path.parent if path.name == "metadata.yaml" else path


def identity(path: Path) -> str:
    path = path.expanduser()
    return os.path.realpath(path.parent if path.name == "metadata.yaml" else path)


def plain_name(path: Path) -> str:
    """Without the suffixes that tell a format. A folder keeps any other dots."""
    path = recording_path(path)
    if not path.is_dir() and path.suffix not in (*_BAG_SUFFIXES, ".zstd", ".active"):
        return path.stem
    while path.suffix in (*_BAG_SUFFIXES, ".zstd", ".active"):
        path = path.with_suffix("")
    return path.name


def unique_names(paths: Sequence[Path], owners: Mapping[str, str]) -> list[str]:
    """Namesakes get their suffix or their folders' names: car1/log.mcap becomes car1_log.

    `owners` gives the input of each name that an earlier command used. It keeps that name, and no other gets it.
    """
    earlier = {owner: name for name, owner in owners.items()}
    choices = [_choices(path) for path in paths]
    wanted = Counter(name for each in choices for name in {name.casefold() for name in each})
    taken, names = {name.casefold() for name in owners}, []
    for path, own in zip(paths, choices, strict=True):
        unshared = (name for name in own if wanted[name.casefold()] == 1)
        free = chain(unshared, own[:1], (f"{own[0]}-{number}" for number in count(2)))
        names.append(earlier.get(identity(path)) or next(name for name in free if name.casefold() not in taken))
        taken.add(names[-1].casefold())
    return names


def _choices(path: Path) -> list[str]:
    path, plain = recording_path(path), plain_name(path) or "recording"
    folders = path.parent.parts[1:][-_MOST_FOLDERS:]
    with_folders = ["_".join([*folders[start:], plain]) for start in range(len(folders), -1, -1)]
    return [*with_folders, plain + path.name.removeprefix(plain).replace(".", "_")]
