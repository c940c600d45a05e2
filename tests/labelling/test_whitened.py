import numpy as np
import pytest
import torch
from support.labelling import ON_CPU, sightings

from dist_reid import load_config
from dist_reid.algorithms.clustering import silhouette
from dist_reid.algorithms.whitening import fit_whitening
from dist_reid.config import ModelConfig
from dist_reid.labelling.known import Known
from dist_reid.labelling.whitened import model_whitening, whitened_rows


@pytest.mark.parametrize(("clusters", "share"), [(20, 0.8), (100, 0), (150, 0)])
def test_the_models_whitening_doubts_a_few_clusters(clusters, share):
    features = torch.randn(600, 8, generator=torch.manual_seed(0))
    labels = np.arange(600) % clusters
    expected = fit_whitening(features, labels, 1, total_covariance_share=share)
    torch.testing.assert_close(model_whitening(features, labels, None, ModelConfig()), expected)


def test_a_large_sets_first_whitening_comes_from_a_sample_with_its_tracks(monkeypatch):
    monkeypatch.setattr(silhouette, "_MOST_ROWS", 512)
    objects = np.arange(1200) // 12
    features, known = torch.from_numpy(sightings(objects)), Known(tracks=np.arange(1200) // 3)
    config = load_config("default", ["model.stripes=1", "model.width=48"])
    rows = whitened_rows(features, None, known, config, ON_CPU)
    nearest = (rows @ rows.T).topk(2).indices[:, 1]
    assert rows.shape == (1200, 48) and (objects[nearest] == objects).mean() > 0.99
