"""What a weight file of ours says about itself, in its safetensors metadata."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from sceneflow_perception.errors import SceneFlowError

FORMAT_VERSION = "1"
_MAX_HEADER_BYTES = 100_000_000  # safetensors' own limit


@dataclass(frozen=True)
class Description:
    network: str
    config: dict[str, Any] = field(default_factory=dict)
    """The fields of the network's config. Those left out have the paper's values."""
    source: str = "unknown"
    licence: str = "unknown"
    notes: dict[str, Any] = field(default_factory=dict)
    """Anything else worth keeping, such as a recipe and its metrics."""

    def to_metadata(self) -> dict[str, str]:
        return {
            "sceneflow_format": FORMAT_VERSION,
            "network": self.network,
            "config": json.dumps(self.config),
            "source": self.source,
            "licence": self.licence,
            "notes": json.dumps(self.notes),
        }


def is_weight_file(path: Path) -> bool:
    """Whether the file has the header that we write, even if the rest is damaged."""
    with path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
        return size < _MAX_HEADER_BYTES and b'"sceneflow_format":' in file.read(size)


def read_description(path: Path) -> Description | None:
    """The description in a safetensors file, or None if another program wrote the file."""
    try:
        with safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
    except SafetensorError as error:
        raise SceneFlowError(f"{path} is damaged or cut short ({error}); fetch or copy it again") from error
    version = metadata.get("sceneflow_format")
    if version is None:
        return None
    if version != FORMAT_VERSION:
        raise SceneFlowError(f"{path} has weight format {version!r}, not {FORMAT_VERSION}; update this package")
    try:
        config, notes = dict(json.loads(metadata["config"])), dict(json.loads(metadata["notes"]))
        return Description(metadata["network"], config, metadata["source"], metadata["licence"], notes)
    except (KeyError, TypeError, ValueError) as error:
        raise SceneFlowError(f"{path} has damaged metadata ({error!r}); fetch or copy it again") from error
