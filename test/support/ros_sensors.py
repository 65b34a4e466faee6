"""Endless sensors for a live node: the small drive, forwards and back."""

import dataclasses
import functools
import itertools

from support.streams import MS, START, build, drive

_drive = functools.cache(drive)


def batches(roles=("camera_info", "image", "points"), first=0, lidar_offset=0):
    """One list of (topic, message) every 0.1 s of stamps, from frame `first` on."""
    for index in itertools.count(first):
        step = (0, 1, 2, 3, 2, 1)[index % 6]
        yield [
            (role, restamped(message, START + index * 100 * MS + lidar_offset * (role == "points")))
            for role, message in _drive(4)[1 + 3 * step : 4 + 3 * step]
            if role in roles
        ]


def restamped(message, stamp):
    return dataclasses.replace(message, header=build.header(stamp, message.header.frame_id))
