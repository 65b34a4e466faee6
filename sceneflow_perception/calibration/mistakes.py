"""The usual large mistakes of a calibration. Each is undone in turn, to see whether the images then fit the sweep."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import cv2
import numpy as np

from sceneflow_perception.calibration.alignment import Alignment
from sceneflow_perception.calibration.estimate import CalibrationEstimate
from sceneflow_perception.calibration.samples import Errors, Sample
from sceneflow_perception.calibration.sighting import MIN_TRACKS, Sighting
from sceneflow_perception.calibration.trajectory import Path
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.monocular.tracks import Tracks

GOOD_SHARE, CREDIBLE_SHARE, HOPELESS_SHARE = 0.6, 0.35, 0.2  # of the tracks with a surface; a sound rig has 0.65 to 0.9
MIN_SURFACES = 10
GOOD_EVIDENCE = 1.6  # for each track
MARGIN, MARGIN_SHARE = 35.0, 0.12  # of evidence, by which undoing a mistake must win
FAR_OFFSET = 0.12  # seconds
OFF_CENTRE = 0.15, 0.25  # of the width and of the height; the sky is often cropped
TANGENTIAL = 0.01  # real lenses stay below it, but a fisheye's third and fourth coefficients need not
WIDE = 0.7  # the tangent of half the field of view

INVERTED = "the transform between the LiDAR and the camera is inverted; swap its parent and child"
QUATERNION = "the transform's quaternion is in the wrong order; ROS wants x y z w"
TURNED = "the camera is turned by {} degrees against its transform; put that into TF"
BACKWARDS = "the camera looks another way than its transform says; check which camera TF describes"
MIRRORED = "the images are mirrored; turn that off in the camera's driver"
ROTATED = "the camera's rotation is about {:.0f} degrees off; correct the transform (`sceneflow doctor` measures it)"
CLOCK = "the sensors' clocks are more than 0.2 s apart; put both on one clock, or set `time_offset`"
BARREL = (
    "the lens model is wrong: the images keep a barrel distortion; a fisheye's distortion_model is equidistant, not"
    " plumb_bob, and raw images need `rectify`"
)
FISHEYE = (
    "the lens model is wrong: the coefficients are a fisheye's; its distortion_model is equidistant, not plumb_bob"
)
PINCUSHION = "the lens model is wrong: the images are undistorted too much; if they come rectified, set `rectify` never"
FOCAL = "the focal length is too {}; calibrate the camera at this resolution"
UNKNOWN = (
    "unknown; check the extrinsics, the intrinsics and the clocks (`sceneflow doctor` draws the sweep over the image)"
)


def off_centre(camera: Camera) -> str | None:
    """A cropped image may be right all the same, so this is only a suspicion."""
    if (np.abs([camera.cx / camera.width - 0.5, camera.cy / camera.height - 0.5]) < OFF_CENTRE).all():
        return None
    return (
        f"the principal point ({camera.cx:.0f}, {camera.cy:.0f}) is far from the centre of the {camera.width}x"
        f"{camera.height} image; give the intrinsics of this resolution, and count any binning only once"
    )


def is_glaring(tracks: Tracks, distortion: tuple[float, ...]) -> bool:
    """In a wide view, a tangential distortion this large would show, so then it is the given model that must win."""
    return max(map(abs, distortion[2:4]), default=0) > 3 * TANGENTIAL and np.abs(tracks.rays[:, :2]).max() > WIDE


def as_fisheye(tracks: Tracks, distortion: tuple[float, ...]) -> Tracks:
    """Had the coefficients that rectified the images been taken as a fisheye's."""
    given, coefficients = np.concatenate([tracks.rays, tracks.next_rays]), np.array([*distortion, 0.0, 0, 0, 0][:4])
    raw = cv2.projectPoints(given, np.zeros(3), np.zeros(3), np.eye(3), coefficients)[0]
    rays = cv2.convertPointsToHomogeneous(cv2.fisheye.undistortPoints(raw, np.eye(3), coefficients))[:, 0]
    return replace(tracks, rays=rays[: len(tracks)], next_rays=rays[len(tracks) :])


class Suspicion:
    """The evidence for each mistake. Trying them costs up to twenty alignments, so it is done ever more rarely."""

    def __init__(self, camera: Camera) -> None:
        self._camera = camera
        self._evidence: dict[str | None, float] = {}  # None stands for the calibration as it is
        self._doubts = self._hopeless = 0  # samples in a row
        self._searches = 0
        self._named: str | None = None
        self.pending: str | None = None
        """The mistake that leads, if perhaps not yet by enough. Small errors would only be its symptoms."""

    @property
    def is_fresh(self) -> bool:
        """Whether the next few samples may settle a suspicion."""
        return bool(self.pending) and self._doubts < 4

    def weigh(
        self,
        sighting: Sighting,
        path: Path,
        fit: Alignment,
        out_of_range: str | None,
        odd: bool,
        known: CalibrationEstimate,
    ) -> str | None:
        """Take one more alignment under the given calibration, and say what is wrong with that, if anything.

        It is `odd` if it calls for a correction, which a large mistake may do as well as a small error.
        `known` is what the samples so far make of small errors.
        """
        odd = odd and self._searches < 2
        sound = not odd and fit.share >= GOOD_SHARE and fit.evidence >= GOOD_EVIDENCE * len(sighting.tracks)
        self._doubts = 0 if sound and not (self._named or self.pending or out_of_range) else self._doubts + 1
        # A truck that fills the view fits no better than a wrong calibration does.
        hopeless = fit.evidence < 0 and fit.share < HOPELESS_SHARE and sighting.open_view
        hopeless &= fit.surfaces >= MIN_SURFACES  # nor does a view that no LiDAR covers
        self._hopeless = 0 if fit.share >= CREDIBLE_SHARE and fit.evidence > 0 else self._hopeless + hopeless
        again = (2, 4, 8) if self._named or self.pending or odd or self._hopeless or out_of_range else (4,)
        if self._doubts and (not self._searches or self._doubts % 16 == 0 or self._doubts in again):
            self._searches += 1
            gross = fit.share < GOOD_SHARE or bool(out_of_range or self._named)
            self._named = self._likeliest(sighting, path, fit, gross, known)
        unexplained = (off_centre(self._camera) or UNKNOWN) if self._hopeless >= 2 else None
        return self._named or out_of_range or unexplained

    def _likeliest(
        self, sighting: Sighting, path: Path, given: Alignment, gross: bool, known: CalibrationEstimate
    ) -> str | None:
        found: dict[str | None, float] = {None: given.evidence}
        offset = abs(known.measured.time_offset)
        for text, undone in chain(_subtle(self._camera, sighting), _gross(sighting) if gross else ()):
            if text == CLOCK and known.samples >= 3 and offset + 4 * known.time_offset_sigma < FAR_OFFSET:
                continue
            fit = Sample(undone, path, Errors.prior()).alignment
            credible = fit.share >= CREDIBLE_SHARE and fit.inliers >= max(MIN_TRACKS, 0.9 * given.inliers)
            found[text] = max(found.get(text, given.evidence), fit.evidence if credible else -np.inf)
        if FISHEYE in found and found[FISHEYE] > given.evidence and is_glaring(sighting.tracks, sighting.distortion):
            found[FISHEYE] += MARGIN
        self._evidence = {text: (new + self._evidence.get(text, new)) / 2 for text, new in found.items()}
        best = max(self._evidence, key=lambda text: self._evidence[text] - MARGIN / 2 * (text == CLOCK))
        margin = max(MARGIN, MARGIN_SHARE * self._evidence[best])
        # At a steady speed, a large time offset moves the camera along its way, which makes up for a wrong lens.
        margin *= 0.5 if best == self._named or (offset > FAR_OFFSET and best in (FISHEYE, BARREL)) else 1
        lead = self._evidence[best] - self._evidence[None]
        # One bump in the road must not overturn earlier searches: a newcomer has to win twice in a row.
        again = best == self.pending and found[best] > given.evidence + margin / 2
        named = best if lead > margin and (self._searches == 1 or best == self._named or again) else None
        if lead > margin and not named:
            self._doubts = 1  # so that the next sample is searched too
        self.pending = best if lead > margin / 2 else None
        return named


def _gross(seen: Sighting) -> Iterator[tuple[str, Sighting]]:
    """The mistakes that leave hardly anything to fit."""
    from scipy.spatial.transform import Rotation  # slow to import, and rarely needed

    given = seen.extrinsics[0]

    def placed(extrinsics: np.ndarray) -> Sighting:
        return replace(seen, extrinsics=(extrinsics, extrinsics))

    def turned(*degrees: float) -> Sighting:
        return placed(rigid.from_vectors(np.radians(degrees), np.zeros(3)) @ given)

    yield INVERTED, placed(rigid.invert(given))
    for shift in -1, 1:
        link = rigid.invert(given)
        link[:3, :3] = Rotation.from_quat(np.roll(Rotation.from_matrix(link[:3, :3]).as_quat(), shift)).as_matrix()
        if np.linalg.norm(rigid.rotation_vector(given @ link)) > 0.5:  # some rotations read the same both ways
            yield QUATERNION, placed(rigid.invert(link))
    yield from ((TURNED.format(abs(degrees)), turned(0, 0, degrees)) for degrees in (90, -90, 180))
    if seen.open_view:  # a truck that overtakes looks just like reversing
        yield BACKWARDS, turned(0, 180, 0)
    yield MIRRORED, _refocused(seen, np.array([-1, 1]), _centre(seen.camera) * [2, 0])


def _subtle(camera: Camera, seen: Sighting) -> Iterator[tuple[str | None, Sighting]]:
    """Those that a wrong pose can partly make up for."""
    for seconds in -0.45, -0.15, 0.15, 0.45:  # the small ones keep an offset that can be corrected from being refused
        later = replace(seen, seconds=(seen.seconds[0] + seconds, seen.seconds[1] + seconds))
        yield CLOCK if abs(seconds) > 0.25 else None, later
    if suspicion := off_centre(camera):
        scales = 1, camera.width / 2 / max(camera.cx, 1), camera.width / 1.7 / camera.fx  # or an 80° lens
        yield from ((suspicion, _refocused(seen, scale, _centre(camera))) for scale in scales)
    for scale in 0.5, 0.75, 1.33, 2:
        yield FOCAL.format("short" if scale > 1 else "long"), _refocused(seen, scale)
    if not any(seen.distortion[4:]):
        yield FISHEYE if any(seen.distortion) else BARREL, _with_lens(seen, as_fisheye(seen.tracks, seen.distortion))
    yield BARREL, _refocused(seen, barrel=0.35)
    yield PINCUSHION, _refocused(seen, barrel=-0.2)


def _centre(camera: Camera) -> np.ndarray:
    """The x and y of the ray through the middle of the image."""
    return camera.lift(np.array([camera.width - 1, camera.height - 1]) / 2, np.ones(()))[:2]


def _refocused(
    seen: Sighting, scale: np.ndarray | float = 1.0, centre: np.ndarray | float = 0.0, barrel: float = 0.0
) -> Sighting:
    """With `scale` times the focal length, the principal point on the ray `centre`, and a radial distortion undone."""
    rays = [(each[:, :2] - centre) / scale for each in (seen.tracks.rays, seen.tracks.next_rays)]
    rays = [each * (1 + barrel * np.square(each).sum(1, keepdims=True)) for each in rays]
    starts, ends = (np.column_stack([each, np.ones(len(each))]) for each in rays)
    focal = seen.tracks.focal * float(np.max(scale))
    return _with_lens(seen, replace(seen.tracks, rays=starts, next_rays=ends, focal=focal))


def _with_lens(seen: Sighting, tracks: Tracks) -> Sighting:
    before, after = (each.focal * np.linalg.norm(each.next_rays - each.rays, axis=1) for each in (seen.tracks, tracks))
    return replace(seen, tracks=tracks, magnification=after / before)
