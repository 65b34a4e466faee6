"""Taking possession of a run's folder."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path

from filelock import FileLock, Timeout

from sceneflow_perception import interrupts
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.networks.weights.description import is_weight_file
from sceneflow_perception.writing.atomic import naming_full_disk, unused_name
from sceneflow_perception.writing.output import Input, Output
from sceneflow_training.checkpoint import Checkpoint, is_checkpoint
from sceneflow_training.journal import METRICS, event_files, is_metrics
from sceneflow_training.loop import CHECKPOINT, WEIGHTS
from sceneflow_training.stopping import Limits

log = logging.getLogger(__name__)

_RECOGNISERS = {CHECKPOINT: is_checkpoint, WEIGHTS: is_weight_file, METRICS: is_metrics}


@contextmanager
def claimed(out: Path, folders: Sequence[Path], inputs: Sequence[Input], force: bool, limits: Limits) -> Iterator[None]:
    """Lock `out`, whose stages have `folders`. With `force`, an earlier run waits aside until the block ends well."""
    Output(out / "lock", force=True)  # locking empties the file
    out.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(out / "lock").acquire(timeout=0)
    except Timeout:
        raise SceneFlowError(f"another command is training in {out}; stop it, or choose another --out") from None
    with lock, naming_full_disk(out):
        earlier = _earlier_files(out, folders, inputs, force)
        aside = unused_name(out / "run", "replaced")
        moved = [aside / file.relative_to(out) for file in earlier] if force else []
        with interrupts.deferred():
            interrupts.kept.append(f"the run in {out} up to its last checkpoint")
            for file, place in zip(earlier, moved, strict=False):
                place.parent.mkdir(parents=True, exist_ok=True)
                file.rename(place)
            if moved:
                interrupts.kept.append(f"the earlier run in {aside}")
                log.info("the earlier run stays in %s until this command ends well", aside)
        yield
        if not limits.signal_number:
            _remove(moved, out)


def _earlier_files(out: Path, folders: Sequence[Path], inputs: Sequence[Input], force: bool) -> list[Path]:
    """Refuses first what --force would not mend."""
    files = {folder / name: recognise for folder in folders for name, recognise in _RECOGNISERS.items()}
    for file, recognise in files.items():
        if file.name == CHECKPOINT and file.is_file() and not force:
            Checkpoint.load(file)  # says more of one that is damaged or of a later format
        Output(file, True, inputs, recognise=recognise)
    for folder in () if force else folders:
        Output(folder / WEIGHTS, (folder / CHECKPOINT).exists(), recognise=is_weight_file)
    for first, later in () if force else pairwise(folders):
        if (later / CHECKPOINT).exists() and not (first / CHECKPOINT).exists():
            raise SceneFlowError(f"{out} holds a run without {first / CHECKPOINT}; choose another --out, or --force")
    events = [file for folder in folders for file in event_files(folder)] if force else []
    return [*filter(Path.exists, files), *events]


def _remove(files: list[Path], out: Path) -> None:
    """With the folders that this empties."""
    for file in files:
        file.unlink(missing_ok=True)
        with suppress(OSError):
            for folder in file.relative_to(out).parents[:-1]:
                (out / folder).rmdir()
