"""Putting weights into the folder of installed ones, from a download or from a file."""

import hashlib
import http.client
import re
import tempfile
import urllib.request
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.networks.weights import store
from sceneflow_perception.networks.weights.catalogue import CATALOGUE, Published
from sceneflow_perception.networks.weights.description import is_weight_file
from sceneflow_perception.networks.weights.files import Weights, read_weights
from sceneflow_perception.writing.atomic import naming_full_disk
from sceneflow_perception.writing.output import Output

MAX_DOWNLOAD_BYTES = 500_000_000  # five times the largest published file
TIMEOUT_S = 30


def fetch(entry: Published, url: str | None = None, *, force: bool = False) -> Path:
    """Download published weights, from a mirror if `url` is given, check them and install them."""
    url = url or entry.url
    output = Output(store.path_of(entry.name), force, recognise=is_weight_file)
    with tempfile.TemporaryDirectory() as scratch:
        download = Path(scratch, entry.file_name)
        _download(url, download)
        weights = read_weights(download, entry.network, label=url)
        if entry.git_blob and (blob := _git_blob(download)) != entry.git_blob:
            raise SceneFlowError(f"{url} is not the published file: its git blob is {blob}, not {entry.git_blob}")
        return _install(_with_origin(weights, download, url, entry.licence), output)


def import_file(path: Path, name: str | None = None, *, force: bool = False) -> Path:
    """Check a file and install it. One that is called as the authors call theirs takes its name in the catalogue."""
    weights = read_weights(path)
    network = weights.description.network
    namesakes = (entry for entry in CATALOGUE.values() if (entry.network, entry.file_name) == (network, path.name))
    entry = CATALOGUE.get(name or "") or next(namesakes, None)
    if entry and entry.network != network:
        raise SceneFlowError(f"{path} holds weights for {network}, but {name} names weights for {entry.network}")
    stem = re.sub(r"[^\w.+-]+", "-", path.stem).strip("-").removeprefix(f"{network}-")
    name = name or (entry.name if entry else f"{network}-{stem}")
    output = Output(store.path_of(name), force, [path], recognise=is_weight_file)
    if weights.description.source == "unknown":
        weights = _with_origin(weights, path, f"imported from {path.name}", entry.licence if entry else "unknown")
    return _install(weights, output)


def _install(weights: Weights, output: Output) -> Path:
    with output.draft() as draft:
        draft.write_bytes(weights.serialised())
    return output.path


def _with_origin(weights: Weights, original: Path, source: str, licence: str) -> Weights:
    notes = weights.description.notes | {"source_sha256": hashlib.sha256(original.read_bytes()).hexdigest()}
    return replace(weights, description=replace(weights.description, source=source, licence=licence, notes=notes))


def _git_blob(path: Path) -> str:
    content = path.read_bytes()
    return hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False).hexdigest()


def _download(url: str, path: Path) -> None:
    remedy = "try again, or save it from a browser and run `sceneflow weights import FILE`"
    try:
        with (
            urllib.request.urlopen(url, timeout=TIMEOUT_S) as response,
            naming_full_disk(path),
            path.open("wb") as file,
        ):
            size = int(response.headers.get("Content-Length", 0))
            with tqdm(desc=path.name, total=size or None, unit="B", unit_scale=True) as progress:
                while max(size, file.tell()) <= MAX_DOWNLOAD_BYTES and (chunk := response.read(1 << 16)):
                    progress.update(file.write(chunk))
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise SceneFlowError(f"could not download {url} ({error}); {remedy}") from error
    received = path.stat().st_size
    if max(size, received) > MAX_DOWNLOAD_BYTES:
        raise SceneFlowError(f"{url} is over the limit of {MAX_DOWNLOAD_BYTES:,} bytes, so it is not a weight file")
    if received < size:
        raise SceneFlowError(f"the download of {url} stopped after {received:,} of {size:,} bytes; {remedy}")
