import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import sphgeom
from image_files import save, xmp

poses = st.tuples(st.floats(0, 359.9), st.floats(-90, 90), st.floats(-179.9, 180))
# GPano's axes are east, north, up; ours are north, east, up.
SWAP = np.eye(3)[[1, 0, 2]]


def specified(heading, pitch, roll):
    """The Photo Sphere specification's R = R_Z(-heading) R_X(pitch) R_Y(roll), in our axes."""
    return SWAP @ Rotation.from_euler("ZXY", [-heading, pitch, roll], True).as_matrix() @ SWAP


@given(poses)
def test_matrix_is_the_specifications(pose):
    np.testing.assert_allclose(sphgeom.pose_matrix(pose), specified(*pose), atol=1e-12)


@given(poses)
def test_pose_from_matrix(pose):
    heading, pitch, roll = found = sphgeom.pose_from_matrix(specified(*pose))
    np.testing.assert_allclose(specified(*found), specified(*pose), atol=1e-7)
    assert 0 <= heading < 360
    assert -90 <= pitch <= 90
    assert -180 < roll <= 180


def test_the_specifications_words():
    middle = sphgeom.rotate_points([0, 0], sphgeom.pose_matrix((90, 20, 33)))
    np.testing.assert_allclose(middle, [90, 20])
    # "As roll increases, the horizon rotates counterclockwise in the image."
    horizon_on_the_right = sphgeom.rotate_points([90, 0], sphgeom.pose_matrix((0, 0, 10)).T)
    np.testing.assert_allclose(horizon_on_the_right, [90, 10])


def test_bearings():
    np.testing.assert_allclose(sphgeom.bearings([[0, 0], [-170, 40]], (100, 0, 0)), [100, 290])
    np.testing.assert_allclose(sphgeom.bearings([0, 90], (100, 10, 0)), 280)
    assert 0 <= sphgeom.bearings([-1e-15, 0], (0, 0, 0)) < 360
    assert sphgeom.bearings([], (0, 0, 0)).shape == (0,)


@pytest.mark.parametrize("north", [False, True])
def test_levelling_puts_the_sky_on_top(north):
    pose, size = (70, 20, -15), (64, 128)
    centres = np.stack(np.meshgrid(np.arange(128), np.arange(64)), axis=-1) + 0.5
    directions = sphgeom.to_vectors(sphgeom.from_pixels(centres, size))
    tilted = sphgeom.Panorama((directions @ specified(*pose).T).astype("float32"), pose=pose)
    level = sphgeom.level_panorama(tilted, north=north)
    assert level.pose == (0 if north else 70, 0, 0)
    np.testing.assert_allclose(level.image, directions @ specified(*level.pose).T, atol=0.01)


def test_a_file_without_a_heading_is_levelled_but_never_gains_one(tmp_path):
    source = save(tmp_path / "a.jpg", (64, 32), xmp(PosePitchDegrees=20, PoseRollDegrees=-5))
    panorama, target = sphgeom.read_panorama(source), tmp_path / "b.jpg"
    assert (panorama.pose, panorama.tilt) == (None, (20, -5))
    assert sphgeom.read_panorama_header(source).pose is None
    level = sphgeom.level_panorama(panorama)
    assert (level.pose, level.tilt) == (None, (0, 0))

    labels = sphgeom.rotate_file(source, target, sphgeom.rotation_matrix(180, 0))
    turned = sphgeom.read_panorama(target)
    assert (labels.images[0].pose, turned.pose, turned.tilt) == (None, None, (-20, 5))
    sphgeom.rotate_file(source, target, level=True)
    assert sphgeom.read_panorama(target).tilt == (0, 0)
    with pytest.raises(ValueError, match=r"a\.jpg: .*no heading"):
        sphgeom.rotate_file(source, target, north=True)


def test_bad_poses():
    with pytest.raises(ValueError, match="no pose"):
        sphgeom.level_panorama(sphgeom.Panorama(np.zeros((4, 8))))
    for pose in (None, (1, 2), (0, np.nan, 0)):
        with pytest.raises(ValueError, match="heading, pitch, roll"):
            sphgeom.bearings([0, 0], pose)
