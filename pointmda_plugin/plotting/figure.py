"""Creates and saves a figure."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..files import write_atomically
from ..geometry.arrays import Array

# Okabe and Ito's colours, then Paul Tol's muted ones. Both sets suit colour-blind readers.
_COLOURS = (
    *("#cc79a7", "#e69f00", "#f0e442", "#56b4e9", "#009e73", "#0072b2", "#d55e00", "#000000"),
    *("#999999", "#332288", "#88ccee", "#44aa99", "#117733", "#999933", "#ddcc77", "#cc6677"),
    *("#882255", "#aa4499"),
)


def create_palette(count: int, for_lines: bool = False) -> Array:
    """(count,3) colours, which repeat after 18. Lines get the darker ones first."""
    from matplotlib.colors import to_rgba_array  # noqa: PLC0415

    order = [*((5, 6, 4, 0, 1, 3, 7, 2) if for_lines else range(8)), *range(8, len(_COLOURS))]
    return to_rgba_array([_COLOURS[order[index % len(order)]] for index in range(count)])[:, :3]


@contextmanager
def create_figure(path: Path, width: float, height: float, has_pdf: bool = False) -> Iterator[Any]:
    """A figure that is saved to `path` on exit, and with `has_pdf` as a PDF too. Text stays literal."""
    import matplotlib  # noqa: PLC0415
    from matplotlib.figure import Figure  # noqa: PLC0415
    from matplotlib.text import Text  # noqa: PLC0415

    from .fonts import apply_fallback_fonts  # noqa: PLC0415

    with matplotlib.rc_context({"text.parse_math": False, "pdf.fonttype": 42}):
        figure = Figure((width, height), layout="constrained")
        yield figure
        for text in figure.findobj(Text):  # a file name may hold surrogates, which no font has
            text.set_text(text.get_text().encode(errors="backslashreplace").decode())
        apply_fallback_fonts(figure)
        for target in (path, *[path.with_suffix(".pdf")] * has_pdf):
            with write_atomically(target) as temporary_path:
                figure.savefig(temporary_path, dpi=220 if target.suffix == ".pdf" else 110)
