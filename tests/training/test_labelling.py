from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.labelling import ALONE, settings

from dist_reid.algorithms.whitening import fit_whitening
from dist_reid.training.inputs import TrainingImages
from dist_reid.training.labelling import label_images


@pytest.mark.parametrize(("clusters", "share"), [(20, 0.8), (100, 0), (150, 0)])
def test_the_models_whitening_doubts_a_few_clusters(clusters, share):
    features = torch.randn(600, 8, generator=torch.manual_seed(0))
    labels, fitted = np.arange(600) % clusters, []
    images = TrainingImages(None, None, None, labels)
    trainer = SimpleNamespace(set_whitening=fitted.append)
    label_images(features, None, images, trainer, settings("model.whiten=true"), ALONE)
    torch.testing.assert_close(
        fitted, [fit_whitening(features, labels, 1, total_covariance_share=share)]
    )
