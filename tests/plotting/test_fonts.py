from pathlib import Path

import pytest

from pointmda_plugin.plotting.figure import create_figure


@pytest.mark.filterwarnings("error:Glyph")
def test_no_character_is_drawn_as_a_box():
    # Matplotlib ships a second font that has the hiragana; no font has a noncharacter.
    names = ["Gebäude の", "\ufdd0", "树木"]
    with create_figure(Path("a.png"), 3, 3) as figure:
        axes = figure.subplots()
        axes.set_xticks(range(3), names)
        figure.suptitle(" ".join(names))
    assert [label.get_text() for label in axes.get_xticklabels()][:2] == ["Gebäude の", r"\ufdd0"]
