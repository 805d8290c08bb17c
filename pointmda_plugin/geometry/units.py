"""Units of length, and the conversion of a file's coordinates to metres."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ..constants import METRES_PER_UNIT
from .arrays import Array

_EARTH_RADIUS = 6.371e6


class CoordinateUnits(NamedTuple):
    """Metres in one unit of x and y, and of z."""

    horizontal: float
    vertical: float
    crs: Any = None  # a `pyproj.CRS`; if it is geographic, `horizontal` is in radians

    @classmethod
    def from_name(cls, name: str) -> "CoordinateUnits":
        return cls(METRES_PER_UNIT[name], METRES_PER_UNIT[name])

    def compute_axis_scales(self, position: Array) -> tuple[float, ...]:
        """The approximate metres in one unit of x, y and z, near `position`."""
        if self.crs is None or not self.crs.is_geographic:
            return self.horizontal, self.horizontal, self.vertical
        length = self.horizontal * _EARTH_RADIUS
        return length * np.cos(position[1] * self.horizontal), length, self.vertical

    def convert_to_metres(self, pos: Array, origin: Array) -> Array:
        """The (N,3) offsets from `origin`, a position near the points."""
        offsets = (pos - origin) * [self.horizontal, self.horizontal, self.vertical]
        if self.crs is None:
            return offsets
        import pyproj  # noqa: PLC0415  # slow to import

        if self.crs.is_geocentric:
            raise ValueError(f"its CRS, {self.crs.name}, is geocentric. Project it first")
        if self.crs.is_geographic:
            longitude, latitude = np.degrees(origin[:2] * self.horizontal)
            if abs(latitude) > 90 or abs(longitude) > 360:
                raise ValueError(
                    f"its CRS, {self.crs.name}, is in degrees, but x and y are near "
                    f"{origin[0]:.6g} and {origin[1]:.6g}. State their unit with --units"
                )
            projection = pyproj.Proj(proj="tmerc", lon_0=longitude, lat_0=latitude, ellps="WGS84")
            offsets[:, :2].T[:] = projection(*np.degrees(pos[:, :2] * self.horizontal).T)
        elif self.crs.is_projected:  # Web Mercator, for one, stretches lengths several times
            # A projection that PROJ lacks is taken as true to scale.
            with suppress(pyproj.exceptions.ProjError):
                projection = pyproj.Proj(self.crs)
                position = projection(origin[0], origin[1], inverse=True)
                scale = projection.get_factors(*position).parallel_scale
                offsets[:, :2] /= scale if 1.02 < scale < 12 else 1
        return offsets
