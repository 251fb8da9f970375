"""SpaceNet MVOI's 27 collects: one pass of WorldView-2 over Atlanta. The figures are SpaceNet's."""

from typing import NamedTuple


class Collect(NamedTuple):
    """`angle` is off nadir, negative facing south. `heading` is the compass bearing of the look.

    `resolution` is the sensor's, in metres, though every tile is stored at 0.5.
    """

    angle: float
    heading: float
    resolution: float


# By catalog id: the angle in a folder's name has no sign, and some occur twice.
COLLECTS = {
    "103001000392F600": Collect(-32.5, 182.8, 0.65),
    "1030010003315300": Collect(-29.1, 181.0, 0.61),
    "103001000307D800": Collect(-25.4, 178.4, 0.57),
    "1030010003127500": Collect(-21.3, 174.7, 0.54),
    "1030010002649200": Collect(-16.9, 168.7, 0.52),
    "1030010002B7D800": Collect(-13.9, 162.0, 0.49),
    "1030010003993E00": Collect(-10.5, 148.6, 0.49),
    "1030010003D22F00": Collect(-7.8, 118.4, 0.48),
    "10300100023BC100": Collect(8.3, 78.4, 0.49),
    "1030010003CAF100": Collect(10.6, 57.6, 0.48),
    "10300100039AB000": Collect(14.8, 43.0, 0.49),
    "1030010003C92000": Collect(19.3, 35.1, 0.52),
    "103001000352C200": Collect(23.5, 30.7, 0.54),
    "1030010003472200": Collect(27.4, 27.7, 0.58),
    "10300100036D5200": Collect(31.0, 25.5, 0.62),
    "1030010003697400": Collect(34.0, 23.8, 0.68),
    "1030010003895500": Collect(37.0, 22.6, 0.74),
    "1030010003832800": Collect(39.6, 21.5, 0.80),
    "10300100035D1B00": Collect(42.0, 20.7, 0.87),
    "1030010003CCD700": Collect(44.2, 20.0, 0.95),
    "1030010003713C00": Collect(46.1, 19.5, 1.03),
    "10300100033C5200": Collect(47.8, 19.0, 1.13),
    "1030010003492700": Collect(49.3, 18.5, 1.23),
    "10300100039E6200": Collect(50.9, 18.0, 1.36),
    "1030010003BDDC00": Collect(52.2, 17.7, 1.48),
    "1030010003CD4300": Collect(53.4, 17.4, 1.63),
    "1030010003193D00": Collect(54.0, 17.4, 1.67),
}

# SpaceNet's bands of the angle's size: to 25 whole degrees, to 40, and beyond.
BANDS = {"NADIR": (0, 26), "OFF": (26, 41), "VOFF": (41, 91)}
