"""DeepSpeed: the gradient exchange, mixed precision, ZeRO and the optimiser's step."""

import logging
import os
import sys
from collections import defaultdict
from contextlib import redirect_stdout
from typing import Any

import torch
from torch import Tensor, nn

from dist_reid.config import TrainConfig
from dist_reid.distributed.world import World
from dist_reid.errors import UserError


class Engine:
    def __init__(
        self,
        model: nn.Module,
        settings: TrainConfig,
        batch_size: int,
        dtype: torch.dtype,
        world: World,
    ):
        self.world, self.partitioned = world, settings.zero_stage > 0
        self.optimizer = _optimizer(model, settings)
        with redirect_stdout(sys.stderr):
            self.engine, *_ = _import_deepspeed(world.device).initialize(
                model=model,
                optimizer=self.optimizer,
                config=_deepspeed_config(settings, len(world.shard(batch_size)), dtype),
                dist_init_required=False,
            )
        # With nobody to exchange with, it would still copy every gradient twice.
        self.engine.enable_backward_allreduce = self.partitioned or world.size > 1
        self.scaler = (
            self.engine.optimizer.torch_autocast_gradscaler
            if self.partitioned
            else self.engine.torch_autocast_z0_gradscaler
        )

    def forward(self, *inputs: Tensor | None) -> Tensor:
        return self.engine(*inputs)

    def step(self, loss: Tensor, learning_rate: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        self.engine.backward(loss)
        self.engine.step()
        if self.partitioned and self.scaler and self.engine.optimizer.overflow:
            # ZeRO skips the step without telling the scaler, and so would skip all later ones.
            self.scaler.update(self.scaler.get_scale() * self.scaler.get_backoff_factor())

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The optimiser's tensors, of every partition, and the loss scale. All ranks call it."""
        mine = {
            f"{self._partition}.{index}.{name}": value
            for index, values in self.optimizer.state_dict()["state"].items()
            for name, value in values.items()
        }
        if self.partitioned:
            parts = self.world.gather_objects({name: value.cpu() for name, value in mine.items()})
            mine = {name: value for part in parts for name, value in part.items()}
        scale = self.scaler.state_dict() if self.scaler else None
        return mine, {"partitions": self._partitions, "loss_scale": scale}

    def restore(self, tensors: dict[str, Tensor], metadata: dict[str, Any]) -> None:
        if metadata["partitions"] != self._partitions:
            raise UserError(
                f"This run was saved by {metadata['partitions']} ranks under ZeRO 1 or 2, which "
                "resume only on the same number. Start that many ranks."
            )
        state: dict[int, dict[str, Tensor]] = {}
        for key, value in tensors.items():
            partition, index, name = key.split(".")
            if int(partition) == self._partition:
                state.setdefault(int(index), {})[name] = value
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})
        if self.scaler and metadata["loss_scale"]:
            self.scaler.load_state_dict(metadata["loss_scale"])

    def close(self) -> None:
        """ZeRO's hooks would keep the weights and the process groups for as long as Python runs."""
        self.engine.destroy()
        _forget_groups()

    @property
    def _partition(self) -> int:
        return self.world.rank if self.partitioned else 0

    @property
    def _partitions(self) -> int:
        return self.world.size if self.partitioned else 1


def _optimizer(model: nn.Module, settings: TrainConfig) -> torch.optim.Optimizer:
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    rate, decay = settings.learning_rate, settings.weight_decay
    if settings.optimizer == "sgd":
        return torch.optim.SGD(weights, rate, momentum=0.9, weight_decay=decay)
    return torch.optim.AdamW(weights, rate, weight_decay=decay, fused=True)


def _deepspeed_config(settings: TrainConfig, rank_batch: int, dtype: torch.dtype) -> dict[str, Any]:
    return {
        "train_micro_batch_size_per_gpu": rank_batch,
        "gradient_clipping": 0,  # its default of 1 would change the recipe
        "zero_optimization": {"stage": settings.zero_stage, "reduce_bucket_size": 2**25},
        "zero_allow_untested_optimizer": True,
        "torch_autocast": {
            "enabled": dtype != torch.float32,
            "dtype": "float16" if dtype == torch.float16 else "bfloat16",
            "lower_precision_safe_modules": [],  # gradients are exchanged in fp32
        },
        "timers": {"throughput": {"enabled": False}},  # it waits for the GPU twice a step
    }


def _import_deepspeed(device: torch.device) -> Any:
    os.environ["DS_ACCELERATOR"] = device.type
    # DeepSpeed and its launcher set it to 1. torch would then take a driver that is too old for
    # it as available, and its optimisers would start CUDA even for weights on the CPU.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "0"
    logging.getLogger("DeepSpeed").addFilter(_is_error)
    import deepspeed

    if device.type == "cpu":
        # It would probe the compiler, then spend minutes on an operation that only inference uses.
        deepspeed.ops.__compatible_ops__ = defaultdict(bool)
    if deepspeed.get_accelerator().device_name() != device.type:
        raise UserError(f"DeepSpeed keeps one kind of device per process. Restart to use {device}.")
    _forget_groups()  # of an earlier run that failed
    return deepspeed


def _forget_groups() -> None:
    deepspeed = sys.modules["deepspeed"]
    deepspeed.comm.comm.cdb = deepspeed.utils.groups._WORLD_GROUP = None


def _is_error(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR
