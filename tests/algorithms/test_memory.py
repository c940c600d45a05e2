import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize

from dist_reid import ClusterMemory, UserError
from dist_reid.algorithms.memory import CameraProxies

RULES = ["hard", "mean", "sequential"]


def rows(count, seed):
    return normalize(torch.randn(count, 8, generator=torch.Generator().manual_seed(seed)))


def updated_by_loops(bank, embeddings, labels, rule, momentum):
    bank = bank.clone()
    for label in set(labels):
        members = embeddings[torch.tensor(labels) == label]
        if rule == "hard":
            members = [members[(members @ bank[label]).argmin()]]
        elif rule == "mean":
            members = [members.mean(dim=0)]
        for member in members:
            bank[label] = normalize(momentum * bank[label] + (1 - momentum) * member, dim=0)
    return bank


@pytest.mark.parametrize("rule", ["hard", "sequential"])
def test_matches_the_authors_program(golden, rule):
    expected = np.load(golden / "memory.npz")
    memory = ClusterMemory(expected["bank"], rule=rule)
    embeddings = torch.tensor(expected["embeddings"], requires_grad=True)
    loss = memory.loss(embeddings, expected["labels"])
    loss.backward()
    memory.update(embeddings, expected["labels"])
    np.testing.assert_allclose(loss.item(), expected["loss"], atol=1e-5)
    np.testing.assert_allclose(embeddings.grad, expected["gradient"], atol=1e-5)
    np.testing.assert_allclose(memory.bank, expected[f"bank_after_{rule}"], atol=1e-5)


@pytest.mark.parametrize("rule", RULES)
@given(st.lists(st.integers(0, 5), min_size=1, max_size=20), st.sampled_from([0, 0.2, 0.9, 1]))
def test_rules_match_plain_loops(rule, labels, momentum):
    bank, embeddings = rows(7, 0), rows(len(labels), 1)
    memory = ClusterMemory(bank, rule=rule, momentum=momentum)
    memory.update(3 * embeddings, labels)
    expected = updated_by_loops(bank, embeddings, labels, rule, momentum)
    torch.testing.assert_close(memory.bank, expected)
    assert torch.equal(bank, rows(7, 0)), "the caller's array changed"


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_a_non_finite_batch_moves_nothing(rule, poison):
    memory, embeddings = ClusterMemory(rows(3, 0), rule=rule), rows(4, 1)
    before = memory.bank.clone()
    embeddings[3, 0] = poison
    memory.update(embeddings, [0, 0, 1, 2])
    assert torch.equal(memory.bank, before)


def test_rows_start_at_the_means_without_outliers():
    features = rows(5, 0)
    memory = ClusterMemory.from_features(features, [1, -1, 0, 1, -1])
    expected = normalize(torch.stack([features[2], features[0] + features[3]]))
    torch.testing.assert_close(memory.bank, expected)


@pytest.mark.parametrize("count", [3, 9, 120])
def test_proxy_loss_and_gradient_match_a_plain_loop(count):
    bank, clusters, labels = rows(count, 0), torch.arange(count) // 2, [0, 1, 2, count - 1]
    embeddings = rows(4, 1).requires_grad_()
    terms = []
    for embedding, label in zip(normalize(embeddings), labels, strict=True):
        logits = bank @ embedding / 0.07
        own, others = logits[clusters == clusters[label]], logits[clusters != clusters[label]]
        shares = torch.cat([own, others.sort(descending=True).values[:50]]).log_softmax(dim=0)
        terms.append(-shares[: len(own)].mean())
    expected = torch.stack(terms).mean()
    loss = CameraProxies(bank, clusters, temperature=0.07).loss(embeddings, labels)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(*(torch.autograd.grad(one, embeddings) for one in (loss, expected)))


@pytest.mark.parametrize("setting", [{"rule": "soft"}, {"momentum": 2}, {"temperature": 0}])
def test_bad_settings_are_named(setting):
    with pytest.raises(UserError, match=next(iter(setting))):
        ClusterMemory(rows(3, 0), **setting)


@pytest.mark.parametrize("label", [-1, 3])
def test_labels_outside_the_bank_are_refused(label):
    with pytest.raises(UserError, match="from 0 to 2"):
        ClusterMemory(rows(3, 0)).update(rows(1, 1), [label])


def test_the_part_loss_is_each_parts_smoothed_cross_entropy():
    generator = torch.manual_seed(0)
    bank, rows = (torch.randn(count, 12, generator=generator) for count in (9, 20))
    labels, unit = torch.arange(20) % 9, torch.nn.functional.normalize
    expected = [
        torch.nn.functional.cross_entropy(unit(x) @ unit(y).T / 0.07, labels, label_smoothing=0.1)
        for x, y in zip(rows.chunk(3, dim=1), bank.chunk(3, dim=1), strict=True)
    ]
    torch.testing.assert_close(ClusterMemory(bank).part_loss(rows, labels, 3), sum(expected) / 3)
