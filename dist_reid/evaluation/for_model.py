"""The protocol for a finished model, which may bring its run's settings and what it trained on."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from dist_reid.config import Config, DataConfig
from dist_reid.console import say
from dist_reid.data.layouts import name_skipped, read_listing
from dist_reid.data.layouts.splits import split_images
from dist_reid.data.store import with_digests
from dist_reid.errors import UserError
from dist_reid.evaluation.protocol import Protocol, choose_protocol, with_note
from dist_reid.evaluation.trained import data_settings_of, read_trained, run_folder_of

NOT_ON_RECORD = "what the model trained on is not on record"
# The settings that decide what data means, and how it is split.
_READING = ("folders", "pattern", "held_out", "split_seed")
_SPANS = ("train_identities", "test_identities", "validation_identities")


def protocol_for(model: Path, config: Config, given: list[str]) -> Protocol:
    """How a model is scored on `config.data`.

    Args:
        model: A run folder, model file or checkpoint.
        config: The settings, whose `data.*` yield to the run's own on the run's own data.
        given: The KEY=VALUE settings that the user gave, which yield to nothing.
    """
    settings, include = config.data, config.evaluation.include_trained
    trained = read_trained(model, settings)
    if is_own := bool(trained and trained.is_at(settings)):
        keys = {setting.partition("=")[0].strip().removeprefix("data.") for setting in given}
        settings = as_the_run(model, settings, keys)
    listing = read_listing(settings)
    images = listing.images()
    first_release = bool(is_own and trained and trained.first_release)
    if trained and images.identities is not None:
        images = with_digests(images)
    dataset = split_images(listing, images, settings, first_release=first_release)
    name_skipped(dataset.skipped)
    protocol = choose_protocol(dataset, trained, include_trained=include)
    split = f"data.split_seed={settings.split_seed} chose the identities"

    # Drawn again from other identities, a split would lose half of those that the run held out.
    is_drawn = not (dataset.presplit or any(getattr(settings, span) for span in _SPANS))
    is_stale = "trained_identities" in protocol.left_out or "trained_images" in protocol.left_out
    if trained and is_drawn and (is_stale or not len(dataset.query)):
        everyone = settings.model_copy(update={"held_out": 1})
        dataset = split_images(listing, images, everyone)
        dataset = replace(dataset, train=dataset.train.subset(np.zeros(0, int)))
        protocol = choose_protocol(dataset, trained, include_trained=include)
        split = "all identities are tested" + ("" if include else " that the run did not train on")
    if reason := protocol.why_unscorable():
        raise UserError(reason)
    if not dataset.presplit:
        protocol = with_note(protocol, split)
    return protocol if trained else with_note(protocol, NOT_ON_RECORD)


def as_the_run(model: Path, settings: DataConfig, given: Collection[str]) -> DataConfig:
    """The settings by which MODEL's run read its data, but for the fields that the user gave."""
    folder = run_folder_of(model)
    run = data_settings_of(folder) if folder else settings
    taken = {
        key: getattr(run, key)
        for key in (*_READING, *_SPANS)
        if key not in given and getattr(run, key) != getattr(settings, key)
    }
    if taken:
        shown = (":".join(map(str, v)) if isinstance(v, tuple) else v for v in taken.values())
        listed = " ".join(f"data.{key}={value}" for key, value in zip(taken, shown, strict=True))
        say(f"Reading the run's own data as the run did: {listed}")
    return settings.model_copy(update=taken)
