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
        Published(
            name="raft-msf-kitti",
            network="raft-msf",
            file_name="raft_msf-pp.ckpt",
            trained_on="KITTI raw stereo video, and perhaps the KITTI 2015 training labels",
            url="https://raw.githubusercontent.com/sunzunyi/RAFT-MSF-PlusPlus/"
            "ca6e98850a117b2856b4ff8dcc2e01edc8c83b50/ckpt/raft_msf-pp.ckpt",
            licence="Apache-2.0",
            git_blob="bed9366c216f11abfd89e5229b94f7a45ba55fc4",
        ),
    )
}


def recommended(network: str) -> str:
    """The name of the published weights to fetch first."""
    return next((entry.name for entry in CATALOGUE.values() if entry.network == network), network)
