import numpy as np
import pytest
import torch
from support.labelling import ON_CPU, sightings

from dist_reid import load_config
from dist_reid.algorithms.clustering import silhouette
from dist_reid.algorithms.whitening import fit_whitening
from dist_reid.config import ModelConfig
from dist_reid.labelling import pipeline
from dist_reid.labelling.known import Answer, Known
from dist_reid.labelling.whitened import label_whitened, model_whitening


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
    rows, _ = label_whitened(features, None, known, config, ON_CPU)
    nearest = (rows @ rows.T).topk(2).indices[:, 1]
    assert rows.shape == (1200, 48) and (objects[nearest] == objects).mean() > 0.99


@pytest.mark.parametrize(
    "known",
    [
        Known(names=np.where(np.arange(240) % 12 < 3, np.arange(240) // 24, -1)),
        Known(answers=(Answer(0, 12, True), Answer(24, 25, False))),
    ],
    ids=["names", "answers"],
)
def test_what_is_known_shapes_the_labels_and_not_the_neighbourhood(monkeypatch, known):
    def choose(options, rows, *others, **keywords):
        judged.append(rows[False])
        return original(options, rows, *others, **keywords)

    judged, original = [], pipeline.choose_neighborhood
    monkeypatch.setattr(pipeline, "choose_neighborhood", choose)
    features = torch.from_numpy(sightings(np.arange(240) // 12))
    config = load_config("default", ["model.stripes=1"])
    plain, told = (label_whitened(features, None, x, config, ON_CPU)[1] for x in (Known(), known))
    assert plain.labels[0] != plain.labels[12] and told.labels[0] == told.labels[12]
    assert len(judged) == 4 and torch.equal(judged[1], judged[3])
