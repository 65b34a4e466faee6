"""The weight files that the papers' authors publish."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Published:
    name: str
    network: str
    file_name: str
    trained_on: str
    url: str
    licence: str
    git_blob: str | None = None
    """The file's git object id, where it is known. A download must match it."""


def _camliflow(stage: str, trained_on: str, drive_id: str) -> Published:
    return Published(
        name=f"camliflow-{stage}",
        network="camliflow",
        file_name=f"{stage}.pt",
        trained_on=trained_on,
        url=f"https://drive.usercontent.google.com/download?id={drive_id}&export=download&confirm=t",
        licence="none stated by the authors (github.com/MCG-NJU/CamLiFlow); ask them before you redistribute or sell",
    )


# A network's default is its first entry that is installed.
CATALOGUE = {
    entry.name: entry
    for entry in (
        _camliflow("kitti", "FlyingThings3D, Driving, then KITTI", "1JfKLJ8mSYDS7rp1Zv6UMsQkHhZgeJqa5"),
        _camliflow("driving", "FlyingThings3D, then Driving", "1teNcu11xj_RUVI36DTvSKfCJzEYBWJmu"),
        _camliflow("things", "FlyingThings3D", "1gpERBftyqFoA0FPqGczfCXYfDW8B7VTN"),
    )
}


def recommended(network: str) -> str:
    """The name of the published weights to fetch first."""
    return next((entry.name for entry in CATALOGUE.values() if entry.network == network), network)
