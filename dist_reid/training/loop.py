"""The program that every rank runs, whichever launcher started it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import torch

from dist_reid.config import Config
from dist_reid.console import say
from dist_reid.data.appearance import fitted_size
from dist_reid.data.layouts import load_dataset
from dist_reid.data.layouts.first_release import load_as_first_release
from dist_reid.data.sets import ImageSet
from dist_reid.distributed.world import World
from dist_reid.errors import Interrupted, UserError
from dist_reid.models.network import Network
from dist_reid.models.spec import ModelSpec
from dist_reid.models.start import starting_network
from dist_reid.models.storage import save_model
from dist_reid.ops.search import check_backend
from dist_reid.plugins import import_plugins
from dist_reid.recipes import override
from dist_reid.reporting.record import Record, write_records
from dist_reid.reporting.report import write_report
from dist_reid.training import run_folder
from dist_reid.training.checkpoints import Checkpoint, latest_valid_checkpoint, load_checkpoint
from dist_reid.training.epochs import Epochs
from dist_reid.training.inputs import TrainingImages, Truth, open_inputs
from dist_reid.training.losses import loss_weights
from dist_reid.training.plan import make_plan
from dist_reid.training.resuming import check_same_run, weights_fingerprint, with_stored_settings
from dist_reid.training.state import State
from dist_reid.training.trainer import Trainer


def train(
    config: Config, out: Path, world: World, stop_requested: Callable[[], bool]
) -> list[dict[str, Any]]:
    """Start or resume the run in `out`, and return its records."""
    world.on_each(lambda: _prepare(config, world))
    is_old = world.on_first(lambda: run_folder.is_of_first_release(out))
    dataset = world.on_each(partial(load_as_first_release if is_old else load_dataset, config.data))
    with run_folder.claimed(out, world), _explaining_memory():
        saved = _newest_checkpoint(out, world)
        network, config = world.on_each(partial(_start, saved, config, dataset.train, is_old))
        resuming, size = saved is not None, network.spec.input_size
        earlier = world.on_first(lambda: run_folder.trained_before(out, config, resuming=resuming))
        images, truth = world.on_each(lambda: open_inputs(dataset, config, size, earlier))
        origin = _agreed_origin(images, truth, config, world)
        plan = make_plan(config.train, len(images.store), world.size)
        config = override(config, {"train": asdict(plan)})
        state = _starting_state(saved, origin, config, out, world)
        plan = state.extend(plan, images.answers_fingerprint())
        if state.step > plan.steps:
            raise UserError(
                f"The run in {out} is past epoch {plan.epochs} already. Raise train.epochs to "
                "extend it, or choose another --out."
            )
        weights = loss_weights(config, has_cameras=images.known.cameras is not None)
        guided = config.train.supervised or state.answers is not None
        trainer = Trainer(network, config, plan, world, saved, weights, guided=guided)
        del saved  # a second copy of the weights and the optimiser
        world.on_first(lambda: run_folder.write_config(out, config))  # once nothing can refuse it
        labelled = truth.labelled_store.images
        world.on_first(lambda: run_folder.write_trained(out, labelled, config, earlier))
        _announce(images, trainer, config)
        _run(Epochs(config, plan, out, world, images, truth, trainer, state, stop_requested))
        world.on_first(lambda: _write_results(out, trainer.teacher, state.records))
    return [record.as_dict() for record in state.records]


def _prepare(config: Config, world: World) -> None:
    import_plugins(config.plugins)
    loss_weights(config, has_cameras=True)  # refuses an unknown term before any work
    check_backend(config.clustering.backend, world.device)


def _newest_checkpoint(out: Path, world: World) -> Checkpoint | None:
    if path := world.on_first(lambda: latest_valid_checkpoint(out / "checkpoints")):
        saved = world.on_each(lambda: load_checkpoint(path))
        if State.has_begun(saved):
            return saved
        world.on_first(path.unlink)  # so that whoever stopped at once can change the settings
    world.on_first(lambda: run_folder.check_unused(out))
    return None


def _start(
    saved: Checkpoint | None, config: Config, images: ImageSet, first_release: bool
) -> tuple[Network, Config]:
    """The network, and the settings as it resolves them. A resumed run needs no model hub."""
    if saved:
        stored = saved.metadata["settings"]
        config = with_stored_settings(config, stored, first_release=first_release)
        return Network(ModelSpec(**saved.metadata["spec"])), config
    size, fit_shape = config.model.input_size, config.model.fit_shape
    network = starting_network(config, fitted_size(images, size) if fit_shape else size)
    resolved = network.spec.model_dump(include={"input_size", "mean", "std"})
    return network, override(config, {"model": resolved | {"fit_shape": fit_shape}})


def _agreed_origin(
    images: TrainingImages, truth: Truth, config: Config, world: World
) -> dict[str, str | None]:
    """Fingerprints of the images, which all ranks must share, and of the starting weights."""
    origin = {
        "images": images.fingerprint(),
        "weights": world.on_first(lambda: weights_fingerprint(config.model.weights)),
    }
    seen = (
        origin["images"],
        images.answers_fingerprint(),
        *(store.fingerprint for store in truth.test_stores()),
    )
    if len(set(world.gather_objects(seen))) > 1:
        raise UserError(
            f"The ranks see different images in {config.data.path}, or different answers. Give"
            " every node the same data."
        )
    return origin


def _starting_state(
    saved: Checkpoint | None, origin: dict[str, str | None], config: Config, out: Path, world: World
) -> State:
    if saved is None:
        return State(origin)
    check_same_run(out, saved.metadata, origin, config)
    state = State.restore(saved, config, world)
    say(f"Resuming {out} after step {state.step:,}.")
    return state


def _announce(images: TrainingImages, trainer: Trainer, config: Config) -> None:
    plan, spec, world = trainer.plan, trainer.network.spec, trainer.world
    cameras = "no" if images.known.cameras is None else f"{len(set(images.known.cameras)):,}"
    say(
        f"{config.name}: {len(images.store):,} images, {cameras} cameras; {spec.backbone} at "
        f"{spec.input_size[0]} x {spec.input_size[1]}; {plan.epochs} epochs of "
        f"{plan.steps_per_epoch} steps of {plan.batch_size} images; {world.size} x "
        f"{world.device.type}, {str(trainer.dtype).removeprefix('torch.')}"
    )


def _run(epochs: Epochs) -> None:
    try:
        epochs.run()
    except Interrupted:
        epochs.save()
        epochs.trainer.engine.close()
        raise Interrupted(
            f"Stopped and saved after step {epochs.state.step:,}. The same command resumes."
        ) from None
    epochs.trainer.engine.close()  # not after a failure, when it could wait for a dead rank


@contextmanager
def _explaining_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise UserError(
            "The GPU ran out of memory. Set train.activation_checkpointing=true, which gives the "
            "same result in less; or add ranks, or lower evaluation.batch_size."
        ) from error


def _write_results(out: Path, network: Network, records: list[Record]) -> None:
    save_model(network, out / "model.safetensors")
    write_records(out / "metrics.jsonl", records)
    say(f"Model: {out / 'model.safetensors'}\nReport: {write_report(out)}")
