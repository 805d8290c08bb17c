import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from pointmda_plugin.metrics import Accuracy

PAIRS = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=30)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(PAIRS)
def test_accuracies_equal_scikit_learns(pairs):
    true, predicted = zip(*pairs, strict=True)
    metric = Accuracy("abcde", torch.device("cpu"))
    metric.update(torch.tensor([*predicted, 0]), {"y": torch.tensor([*true, -1])})
    scores = metric.compute()
    assert scores["oa"] == pytest.approx(100 * metrics.accuracy_score(true, predicted))
    assert scores["macc"] == pytest.approx(100 * metrics.balanced_accuracy_score(true, predicted))
    recall = 100 * metrics.recall_score(true, predicted, labels=range(5), average=None)
    expected = [pytest.approx(r) if label in true else None for label, r in enumerate(recall)]
    assert list(scores["per_class"].values()) == expected
