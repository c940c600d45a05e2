"""The network in training, its averaged teacher, and one step."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from dist_reid.algorithms.same_object import SameObjectScale
from dist_reid.algorithms.whitening import Whitening
from dist_reid.allocator import keep_freed_memory
from dist_reid.config import Config
from dist_reid.distributed.batch_norm import group_batch_norms
from dist_reid.distributed.world import World
from dist_reid.inference.devices import choose_batch_size, choose_dtype
from dist_reid.inference.encoder import Encoder
from dist_reid.models.backbones.vit import ViT
from dist_reid.models.network import GraphedBackbone, Network
from dist_reid.training.batches import Batch
from dist_reid.training.checkpoints import Checkpoint, prefixed
from dist_reid.training.cuda_graphs import graph_backbone
from dist_reid.training.engine import Engine
from dist_reid.training.losses import TERMS
from dist_reid.training.plan import Plan, batch_growth, learning_rate, norm_group, should_compile
from dist_reid.training.targets import Targets


class Trainer:
    def __init__(
        self,
        network: Network,
        config: Config,
        plan: Plan,
        world: World,
        saved: Checkpoint | None,
        loss_weights: dict[str, float],
        *,
        guided: bool = False,
    ):
        self.settings, self.plan, self.world = config.train, plan, world
        self.loss_weights = loss_weights
        # With names or answers, later steps keep gaining, so the EMA weighs step t by about t^3.
        self._recency = 4 if guided else 1
        self.dtype = choose_dtype(config.train.precision, world.device)
        if world.device.type == "cpu":
            keep_freed_memory()
        self.network = network.to(world.device)
        self.teacher = deepcopy(network) if config.train.teacher_momentum else network
        if saved:
            network.load_state_dict(saved.part("network"))
            self.teacher.load_state_dict(saved.part("teacher") or saved.part("network"))

        backbone = network.backbone
        group_batch_norms(
            network, world, norm_group(config, plan, isinstance(backbone, ViT)), plan.batch_size
        )
        if config.train.activation_checkpointing:
            backbone.model.set_grad_checkpointing(True)
        if isinstance(backbone, ViT) and config.model.weights != "random":
            backbone.freeze(config.train.frozen)
        if isinstance(backbone, ViT) and should_compile(config.train, plan, world.device):
            backbone.compile_blocks()
        self.engine = Engine(network, config.train, plan.batch_size, self.dtype, world)
        if saved:
            self.engine.restore(saved.part("optimizer"), saved.metadata["engine"])
        # Listed only now, since ZeRO moves the weights.
        self._averages, self._weights = _floats(self.teacher), _floats(network)
        if world.device.type == "cuda" and plan.steps and _can_replay(network, config):
            network.graphed_backbone = self._graph_backbone(config.model.drop_path > 0)

    def _graph_backbone(self, drops_paths: bool) -> GraphedBackbone:
        network, device = self.network.train(), self.world.device
        count = len(self.world.shard(self.plan.batch_size))
        images = torch.zeros(count, *network.spec.input_size, 3, device=device).permute(0, 3, 1, 2)
        drop_path_scales = (
            torch.ones(network.backbone.depth, 2, count, device=device) if drops_paths else None
        )
        return graph_backbone(network.backbone, images, drop_path_scales, self.dtype)

    def step(self, batch: Batch, targets: Targets, step: int) -> Tensor:
        """Returns this rank's loss and then each term, which a GPU may not have computed yet."""
        if not self.network.training:
            self.network.train()
        embeddings = self.engine.forward(batch.pixels, batch.drop_path_scales)
        everyones = self.world.gather_batch(embeddings, len(batch.indices))
        parts = 1 + self.network.spec.stripes
        mine = targets.loss_input(embeddings, self.world.slice_of(batch.indices), parts)
        # DeepSpeed averages the ranks' gradients, so a longer slice must weigh more.
        share = len(embeddings) * self.world.size / len(batch.indices)
        terms = [
            term.loss(mine) * share
            if term.per_image
            else term.loss(targets.loss_input(everyones, batch.indices, parts))
            for term in map(TERMS.__getitem__, self.loss_weights)
        ]
        weighted = zip(self.loss_weights.values(), terms, strict=True)
        loss = torch.stack([weight * term for weight, term in weighted]).sum()
        self.engine.step(loss, learning_rate(self.settings, self.plan, step))
        targets.update(everyones.detach(), batch.indices)
        if self.teacher is not self.network:
            # A mean of the first steps, which the starting weights would otherwise outweigh.
            momentum = self.settings.teacher_momentum ** batch_growth(self.settings, self.plan)
            momentum = min(momentum, step / (step + self._recency))
            torch._foreach_lerp_(self._averages, self._weights, 1 - momentum)
        return torch.stack([loss, *terms]).detach()

    def encoder(self, batch_size: int | str) -> Encoder:
        """The weights that label the images, and that are evaluated and saved."""
        network, device = self.teacher.eval(), self.world.device
        return Encoder(network, device, self.dtype, choose_batch_size(batch_size, network, device))

    def set_whitening(self, whitening: Whitening) -> None:
        for network in self.network, self.teacher:
            network.set_whitening(whitening)

    def set_scale(self, scale: SameObjectScale | None) -> None:
        for network in self.network, self.teacher:
            network.spec = network.spec.model_copy(update={"same_object": scale})

    def is_finite(self) -> bool:
        return bool(torch.stack(torch._foreach_norm(self._weights)).isfinite().all())

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        optimizer, metadata = self.engine.state()
        tensors = prefixed("network", self.network.state_dict()) | prefixed("optimizer", optimizer)
        if self.teacher is not self.network:
            tensors |= prefixed("teacher", self.teacher.state_dict())
        return tensors, {"engine": metadata, "spec": self.network.spec.model_dump(mode="json")}


def _can_replay(network: Network, config: Config) -> bool:
    """BatchNorm talks to the other ranks, and checkpointing is there to free what a graph holds."""
    plain_vit = isinstance(network.backbone, ViT) and network.spec.stem == "patch"
    return plain_vit and not config.train.activation_checkpointing


def _floats(network: Network) -> list[Tensor]:
    """All that training moves, which leaves out the whitening."""
    state = network.backbone.state_dict(prefix="backbone.") | network.neck.state_dict()
    return [tensor for tensor in state.values() if tensor.is_floating_point()]
