"""The coordinate reference system (CRS) of a LAS file, as WKT or as GeoTIFF keys."""

from typing import Any

import numpy as np
import pyproj
from pyproj.exceptions import CRSError

from ..geometry.units import CoordinateUnits
from .las_container import Container, Record

_USER_ID = b"LASF_Projection"
_WKT_KEY = (_USER_ID, 2112)
_GEOTIFF_KEYS = [(_USER_ID, record_id) for record_id in (34735, 34736, 34737)]
_MODEL_TYPE, _GEOGRAPHIC_CRS, _PROJECTED_CRS, _LINEAR_UNIT = 1024, 2048, 3072, 3076
_VERTICAL_CRS, _VERTICAL_UNIT = 4096, 4099
_UNKNOWN_VERTICAL_CRS = (
    'VERT_CS["unknown",VERT_DATUM["unknown",2005],UNIT["metre",1],AXIS["Up",UP]]'
)


def _find_unit(unit_code: int | None) -> Any:
    units = pyproj.database.get_units_map("EPSG", "linear").values()
    return next((unit for unit in units if unit.code == str(unit_code)), None)


def _apply_unit(crs: Any, unit_code: int | None) -> Any:
    """A unit key overrides the unit of the EPSG definition, as in NAVD88 heights in feet."""
    unit = _find_unit(unit_code)
    if unit is None or np.isclose(
        unit.conv_factor, crs.axis_info[0].unit_conversion_factor, 1e-9, 0
    ):
        return crs
    definition = crs.to_json_dict()
    definition.pop("id", None)
    for axis in definition["coordinate_system"]["axis"]:
        axis["unit"] = {
            "type": "LinearUnit",
            "name": unit.name,
            "conversion_factor": unit.conv_factor,
        }
    return pyproj.CRS.from_json_dict(definition)


def _read_geotiff_keys(payload: bytes) -> dict[int, int]:
    entries = np.frombuffer(payload, "<u2", len(payload) // 8 * 4).reshape(-1, 4)[1:].tolist()
    return {key: value for key, location, _, value in entries if not location}


def _parse_geotiff_keys(payload: bytes) -> Any:
    keys = _read_geotiff_keys(payload)
    if keys.get(_MODEL_TYPE) == 1 or keys.get(_PROJECTED_CRS):
        crs = _apply_unit(pyproj.CRS.from_epsg(keys.get(_PROJECTED_CRS, 0)), keys.get(_LINEAR_UNIT))
    else:
        crs = pyproj.CRS.from_epsg(keys.get(_GEOGRAPHIC_CRS, 0))
    if crs.is_compound or not keys.keys() & {_VERTICAL_CRS, _VERTICAL_UNIT}:
        return crs
    codes = pyproj.database.get_codes("EPSG", "VERTICAL_CRS")
    is_known = str(keys.get(_VERTICAL_CRS)) in codes
    vertical = pyproj.CRS(keys[_VERTICAL_CRS] if is_known else _UNKNOWN_VERTICAL_CRS)
    vertical = _apply_unit(vertical, keys.get(_VERTICAL_UNIT))
    return pyproj.CRS(pyproj.crs.CompoundCRS(f"{crs.name} + {vertical.name}", [crs, vertical]))


def parse_crs(container: Container) -> Any:
    """A `pyproj.CRS`; None if there is none, or if its GeoTIFF keys give no valid EPSG code."""
    for key, parse in (
        (
            _WKT_KEY,
            lambda text: pyproj.CRS.from_wkt(text.partition(b"\0")[0].decode(errors="replace")),
        ),
        (_GEOTIFF_KEYS[0], _parse_geotiff_keys),
    ):
        for payload in container.find_payloads(key):
            try:
                return parse(payload)
            except CRSError:
                continue
    return None


def parse_units(container: Container) -> CoordinateUnits | None:
    """The declared units. Undeclared heights are in the horizontal unit, or beside degrees in metres."""
    if (crs := parse_crs(container)) is not None and len(axes := crs.axis_info) >= 2:
        horizontal = axes[0].unit_conversion_factor
        default = 1 if crs.is_geographic else horizontal
        vertical = axes[2].unit_conversion_factor if axes[2:] else default
        return CoordinateUnits(horizontal, vertical, crs if crs.is_geocentric else crs.to_2d())
    for keys in map(_read_geotiff_keys, container.find_payloads(_GEOTIFF_KEYS[0])):
        if unit := _find_unit(keys.get(_LINEAR_UNIT)):  # of a user-defined projection
            vertical_unit = _find_unit(keys.get(_VERTICAL_UNIT)) or unit
            return CoordinateUnits(unit.conv_factor, vertical_unit.conv_factor)
    return None


def convert_crs_to_wkt(container: Container) -> list[str]:
    """Point formats from 6 on require WKT. Returns a note if the GeoTIFF keys had to stay."""
    container.header.global_encoding.wkt = True
    if not container.find_payloads(_GEOTIFF_KEYS[0]):
        return []
    if (crs := parse_crs(container)) is None:
        return ["the CRS as WKT, only as the input's GeoTIFF keys, which have no EPSG code"]
    container.remove_records(_WKT_KEY, *_GEOTIFF_KEYS)
    container.vlrs.append(Record(*_WKT_KEY, b"WKT", crs.to_wkt("WKT1_GDAL").encode() + b"\0"))
    return []
