"""Overrides of the demo recipe for a run of a few seconds."""

TINY = [
    "data.train_identities=0:15",
    "data.test_identities=0:8",
    "model.input_size=32x16",
    "model.drop_path=0.2",
    "augmentation.erase=0.5",
    "clustering.eps=0.41",  # 3 shared neighbours of 4 are exactly 0.4 apart: rounding would decide
    "clustering.k1=10",
    "train.epochs=2",
    "train.steps_per_epoch=3",
    "train.batch_size=16",
    "train.optimizer=sgd",
    "train.precision=fp32",
    "evaluation.at_start=false",
    "device=cpu",
]
