import json

import pytest
import torch
from support.image_trees import write_images
from support.simulated_gpu.jobs import command
from support.tiny_models import tiny_model_file

from dist_reid import Encoder, UserError, rank_metrics
from dist_reid.commands.evaluate import run_evaluate
from dist_reid.distributed.world import World

ALONE = World.alone(torch.device("cpu"))
QUERIES = [f"query/{person:04}_c1s1_000001_00.jpg" for person in range(1, 8)]
GALLERY = [
    f"bounding_box_test/{person:04}_c{camera}s1_000002_00.jpg"
    for person in range(1, 7)
    for camera in (1, 2, 3)
]


@pytest.fixture
def model(tmp_path):
    return tiny_model_file(tmp_path / "model")


@pytest.fixture
def data(tmp_path):
    train = "bounding_box_train/0009_c1s1_000001_00.jpg"
    return write_images(tmp_path / "market", [train, *QUERIES, *GALLERY])


@pytest.mark.parametrize("rerank", [False, True])
def test_scores_are_those_of_the_embeddings(model, data, rerank):
    encoder = Encoder.load(model, device="cpu")
    sides = [[data / path for path in side] for side in (QUERIES, GALLERY)]
    ids, cameras = (
        [[file.name[field] for file in side] for side in sides] for field in (slice(4), 6)
    )
    expected = rank_metrics(*map(encoder, sides), *ids, *cameras, rerank=rerank)
    line = [data, "evaluate", model, "--data", data, "device=cpu", *["--rerank"] * rerank]
    cmc = {f"rank{rank}": expected.cmc[rank - 1] for rank in (1, 5, 10, 20)}
    scores = json.loads(command(*line, "--json")[1])
    assert (scores.pop("reranked"), scores.pop("protocol")["set"]) == (rerank, "open")
    assert scores == pytest.approx({"mean_ap": expected.mean_ap, "skipped_queries": 1, **cmc})
    assert command(*line)[1].startswith(f"mAP {100 * expected.mean_ap:.1f}%")


def test_one_unreadable_image_is_refused(model, data):
    (data / GALLERY[0]).write_text("no image")
    with pytest.raises(UserError, match=f"unreadable.*{GALLERY[0]}"):
        run_evaluate(model, str(data), False, [], ALONE)


def test_a_tree_needs_to_be_told_of_its_identities(tmp_path, model):
    tree = write_images(tmp_path / "tree", [f"{a}/{b}.png" for a in "abcd" for b in "12"])
    with pytest.raises(UserError, match=r"data\.folders=identity"):
        run_evaluate(model, str(tree), False, [], ALONE)
    assert run_evaluate(model, str(tree), False, ["data.folders=identity"], ALONE)["rank5"] == 1
