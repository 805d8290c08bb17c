"""Refuses a scene whose units or up axis cannot be those of the training files."""

from ..errors import UserError
from ..geometry.scene_statistics import SceneStatistics

MIN_CHECKED_POINT_COUNT = 500
_MAX_SPACING_RATIO = 10
_MAX_UNDECLARED_RATIO = 2.2  # of both the spacing and the height; a foot is 3.3 times smaller
_MIN_WIDTH_RATIO = 0.01
_MIN_FACING_FRACTION, _FACING_RATIO = 0.1, 4

TrainingRange = tuple[SceneStatistics, SceneStatistics]  # the smallest and largest of each figure


def check_scale(scene: SceneStatistics, training: TrainingRange, has_units: bool) -> None:
    """A sparser scan differs only in spacing; one in a smaller unit is also higher."""
    low, high = training
    is_sparse = scene.spacing > _MAX_SPACING_RATIO * high.spacing > 0
    is_small = scene.width < _MIN_WIDTH_RATIO * low.width and scene.spacing < low.spacing / 30
    is_enlarged = (
        scene.spacing > _MAX_UNDECLARED_RATIO * high.spacing > 0
        and scene.height > _MAX_UNDECLARED_RATIO * low.height
    )
    if is_sparse or is_small or (is_enlarged and not has_units):
        figures = (
            f"its {name} is {getattr(scene, name):.3g} m, against {getattr(low, name):.3g} to "
            f"{getattr(high, name):.3g} m"
            for name in ("spacing", "width", "height")
        )
        raise UserError(
            f"its scale is far from that of the training files: {'; '.join(figures)}. "
            "If its coordinates were read in the wrong unit, state the right one with --units"
        )


def check_up_axis(scene: SceneStatistics, training: TrainingRange, axis_names: str) -> None:
    """`axis_names` are the file's names for the scene's x, y and z."""
    *lateral, upward = scene.facing_fractions
    expected = training[0].facing_fractions[2]
    if min(expected, max(lateral)) > max(_MIN_FACING_FRACTION, _FACING_RATIO * upward):
        axis, up_axis = axis_names[lateral.index(max(lateral))], axis_names[2]
        raise UserError(
            f"its up axis seems to be {axis}, not {up_axis}: {max(lateral):.0%} of its points lie on "
            f"surfaces that face along {axis} and {upward:.0%} along {up_axis}, against {expected:.0%} "
            "or more that face up in the training files. State the up axis with --up"
        )
