import numpy as np
import pytest
import torch
from support.labelling import ALONE

from dist_reid.algorithms.whitening import fit_whitening
from dist_reid.labelling.whitened import model_whitening


@pytest.mark.parametrize(("clusters", "share"), [(20, 0.8), (100, 0), (150, 0)])
def test_the_models_whitening_doubts_a_few_clusters(clusters, share):
    features = torch.randn(600, 8, generator=torch.manual_seed(0))
    labels = np.arange(600) % clusters
    expected = fit_whitening(features, labels, 1, total_covariance_share=share)
    torch.testing.assert_close(model_whitening(features, labels, 1, ALONE), expected)
