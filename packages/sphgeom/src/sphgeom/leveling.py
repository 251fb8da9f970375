"""Levelling a panorama by its camera's pose."""

from dataclasses import replace

from numpy.typing import ArrayLike

from ._checks import Floats
from .gpano import as_pose
from .panorama import Panorama
from .pose import pose_matrix
from .render import Interpolation, rotate_panorama


def leveling_matrix(pose: ArrayLike, *, north: bool = False) -> Floats:
    """The rotation that `level_panorama` applies: give it to `rotate_boxes` to take boxes along."""
    heading, pitch, roll = as_pose(pose)
    return pose_matrix((heading if north else 0, pitch, roll))


def level_panorama(
    panorama: Panorama, *, north: bool = False, interpolation: Interpolation = "bilinear"
) -> Panorama:
    """Turns a panorama so that its horizon is level.

    The middle of the image keeps its heading, or with `north` faces north.
    """
    level = rotate_panorama(panorama, turn_to_level(panorama, north), interpolation=interpolation)
    pose = panorama.pose and (0.0 if north else panorama.pose[0], 0.0, 0.0)
    return replace(level, pose=pose, tilt=(0.0, 0.0))


def turn_to_level(panorama: Panorama, north: bool) -> Floats:
    """`leveling_matrix` from as much of its pose as a panorama has."""
    if not isinstance(panorama, Panorama) or panorama.tilt is None:
        raise ValueError("the panorama has no pose (GPano's PosePitchDegrees and PoseRollDegrees)")
    if north and panorama.pose is None:
        raise ValueError(
            "the panorama has no heading (GPano's PoseHeadingDegrees) to find north by"
        )
    return leveling_matrix(panorama.pose or (0, *panorama.tilt), north=north)
