"""Geometry on numpy arrays: axes, units, voxel grids, neighbours, the ground and boxes."""
