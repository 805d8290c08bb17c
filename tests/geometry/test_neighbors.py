import numpy as np

from pointmda_plugin.geometry import neighbors


def test_identical_positions_enter_the_tree_once(monkeypatch):
    trees, build = [], neighbors.build_kd_tree
    monkeypatch.setattr(
        neighbors, "build_kd_tree", lambda pos: trees.append(build(pos)) or trees[0]
    )
    source = np.r_[np.zeros((100, 3)), [[np.nan, 0, 0], [5, 0, 0]]]
    target = np.array([[1, 0, 0], [4, 0, 0], [np.nan, 0, 0]])
    result = neighbors.transfer_by_nearest_neighbor(np.arange(102), source, target)
    assert (result.tolist(), trees[0].n) == ([0, 101, -1], 2)
