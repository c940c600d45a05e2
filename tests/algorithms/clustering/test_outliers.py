import numpy as np
import torch
from support.labelling import ON_CPU
from torch.nn import functional as F

from dist_reid.algorithms.clustering.outliers import with_outliers_adopted


def test_an_outlier_joins_a_clear_nearest_cluster_and_no_other():
    members = [[1, 0, 0], [1, 0, 0], [0, 1, 0], [0, 1, 0]]
    hard_view, between, stranger = [0, 1, 1], [1, 0.9, 0], [0.2, 0, 1]
    rows = F.normalize(torch.tensor([*members, hard_view, between, stranger]))
    labels = with_outliers_adopted(np.array([0, 0, 1, 1, -1, -1, -1]), rows, ON_CPU)
    assert labels.tolist() == [0, 0, 1, 1, 1, -1, -1]
