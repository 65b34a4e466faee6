"""A map without movers: KISS-ICP on the `static_points` of a bag that `sceneflow run` wrote.

python kiss_icp_map.py BAG map.pcd
"""

import sys
from pathlib import Path

import numpy as np
from kiss_icp.config import load_config
from kiss_icp.kiss_icp import KissICP
from kiss_icp.voxelization import voxel_down_sample

from sceneflow_perception.geometry import rigid
from sceneflow_perception.io import open_recording
from sceneflow_perception.io.cloud_files import write_pcd
from sceneflow_perception.stream.clouds import decode_cloud

VOXEL = 0.1  # metres

bag, out = map(Path, sys.argv[1:])
if out.exists():
    sys.exit(f"{out} exists; choose another name")
odometry, parts = KissICP(load_config(None)), []
with open_recording(bag) as recording:
    for record in recording.messages([name for name in recording.topics if name.endswith("/static_points")]):
        if record.message.width:
            sweep = decode_cloud(record.message)
            phases = np.empty(0) if sweep.times is None else (sweep.times - sweep.times.min()) / np.ptp(sweep.times)
            deskewed, _ = odometry.register_frame(sweep.points.astype(float), phases.astype(float))
            parts.append(voxel_down_sample(rigid.apply(odometry.last_pose, deskewed), VOXEL))
if not parts:
    sys.exit(f"{bag} has no static_points; write it with `sceneflow run --out`")
points = voxel_down_sample(np.concatenate(parts), VOXEL).astype(np.float32)
write_pcd(out, np.rec.fromarrays(list(points.T), names="x,y,z"))
print(f"{len(points)} points from {len(parts)} sweeps, ending at {odometry.last_pose[:3, 3].round(2)} m")
