"""Every setting, with its type, range and meaning."""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

DEMO_DATA = "builtin:demo"
HUB = "hf-hub:"


def _split(text: Any) -> Any:
    """Read "256x128", "150:250" and "[0.5, 0.5, 0.5]" as lists."""
    return re.split(r"[\sx,:]+", text.strip("[]() ")) if isinstance(text, str) else text


def _listed(text: Any) -> Any:
    """Read "a.py, b" as a list."""
    return [x.strip() for x in text.split(",")] if isinstance(text, str) else text or ()


def _or_auto(text: Any) -> Any:
    return text if text == "auto" else _split(text)


Count = Annotated[int, Field(ge=0)]
Positive = Annotated[int, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Rate = Annotated[float, Field(gt=0)]
Side = Annotated[int, Field(ge=8, le=2048)]
Neighbors = Annotated[int, Field(ge=1, le=128)]
Span = Annotated[tuple[Count, Count], BeforeValidator(_split)]
Auto = Literal["auto"]
Device = Literal["auto", "cpu", "cuda"]
Precision = Literal["auto", "fp32", "bf16", "fp16"]


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )


class DataConfig(Section):
    path: str | None = None
    """A data set's folder, any folder of images, a CSV manifest, or `builtin:demo`."""
    folders: Literal["ignore", "identity", "camera"] = "ignore"
    """What the name of an image's folder means, in a plain folder tree."""
    pattern: str | None = None
    """A regular expression for file paths, with groups `identity`, `camera`, `track`, and more."""
    answers: str | None = None
    """A CSV file of answers to `review`, with the columns `a`, `b` and `same`."""
    use_cameras: bool = True
    """Whether training is told the cameras. Evaluation always is."""
    held_out: float = Field(0.5, ge=0, le=1)
    """The share of the named identities that is kept for scoring, where the data has no split."""
    split_seed: Count = 0
    """The seed that draws those identities."""
    train_identities: Span | None = None
    """Train on identities START:STOP of the training split, in sorted order."""
    test_identities: Span | None = None
    """Evaluate on identities START:STOP of the test split, without distractors."""
    validation_identities: Span | None = None
    """Hold out these training identities, and evaluate on them in place of the test split."""
    cache_gb: float = Field(64, ge=0)
    """The most that a split's decoded images may take on disk. A larger split streams."""


class ModelConfig(Section):
    backbone: str = "vit_small_patch16_224.dino"
    """A timm model's name, or `hf-hub:OWNER/REPOSITORY`."""
    options: dict[str, Positive] = Field(default_factory=dict)
    """Arguments for timm, such as `depth`, `embed_dim`, `num_heads` and `patch_size`."""
    weights: str | None = "pretrained"
    """`pretrained` (timm's), `random`, a run folder, a file, or `hf-hub:OWNER/REPOSITORY/FILE`."""
    input_size: Annotated[tuple[Side, Side], BeforeValidator(_split)] = (256, 128)
    """Height and width."""
    fit_shape: bool = False
    """Take the crops' shape, with as many pixels as `input_size`. Setting that turns this off."""
    mean: Annotated[tuple[Share, Share, Share] | Auto, BeforeValidator(_or_auto)] = "auto"
    """The RGB mean that is subtracted from the pixels. `auto` is that of the starting weights."""
    std: Annotated[tuple[Rate, Rate, Rate] | Auto, BeforeValidator(_or_auto)] = "auto"
    """The RGB deviation that they are then divided by. `auto` is that of the starting weights."""
    stripes: int = Field(0, ge=0, le=16)
    """Horizontal bands whose mean features join the embedding."""
    shortcut: bool = False
    """Add the tokens from a third of the way through a ViT to its last ones."""
    mirror: bool = False
    """Flip test-time augmentation: average each image's features with its mirror image's."""
    mirror_shift: Span | None = None
    """Move that mirror image UP:RIGHT pixels, so that a ViT's patches cut it elsewhere."""
    whiten: bool = False
    """Each epoch, fit a last linear map that shrinks the spread within clusters."""
    width: Annotated[int, Field(ge=8, le=16_384)] | None = None
    """The most values in an embedding. With `whiten`, that map also projects to them (PCA)."""
    drop_path: float = Field(0, ge=0, lt=1)
    """Stochastic depth: the chance that the last block is skipped. Not for ResNets."""
    norm_group: Positive | Auto = "auto"
    """How many images of the global batch BatchNorm sees: all for a plain ViT, else 64."""


class AugmentationConfig(Section):
    flip: Share = 0.5
    """The chance of a mirror image."""
    pad: int = Field(10, ge=0, le=256)
    """The largest shift, in pixels."""
    erase: Share = 0.5
    """The chance of erasing a rectangle (random erasing)."""
    zoom: float = Field(0, ge=0, le=1)
    """The largest change of size, in doublings. Shape and position vary with it."""
    exposure: float = Field(0, ge=0, le=2)
    """The largest change of exposure, in stops. Gamma and white balance vary with it."""
    light: bool | Auto = False
    """Vary contrast, brightness and colour. `auto` does so for sets of both day and night."""


class CalibrationConfig(Section):
    layers: int = Field(0, ge=0, le=16)
    """Rounds of top-k attention before clustering. 0 turns it off."""
    k: Neighbors = 16
    """Rows attended to, the row itself included."""
    temperature: Rate = 1
    """The temperature of the attention's softmax."""
    residual: float = Field(0, ge=0)
    """The weight with which a row is added to its attention's result."""


class ClusteringConfig(Section):
    eps: Annotated[float, Field(gt=0, lt=1)] | Auto = 0.6
    """DBSCAN's radius in Jaccard distance. `auto` chooses it each epoch, without labels."""
    k1: Neighbors | Auto = 30
    """Neighbours searched for mutual ones. `auto` fits it to the set, without labels."""
    k2: Neighbors | Auto = 6
    """Neighbours whose encodings are averaged (query expansion). `auto` follows `k1`."""
    min_samples: Neighbors | Auto = 4
    """Images within eps that make a core point. `auto` follows `k1`."""
    use_cameras: bool | Auto = True
    """Whether the next three settings apply. `auto` drops them where they make clusters worse."""
    standardize: bool = False
    """Standardise the features within each camera."""
    camera_penalty: float = Field(0, ge=0, le=2)
    """Taken from the cosines within a camera when neighbours are ranked."""
    camera_aware: bool = False
    """In place of that, keep separate lists for an image's own camera and for the others."""
    adopt_outliers: bool = False
    """An outlier joins a cluster that is clearly its nearest, unless a model's scale decides."""
    mirror: bool = True
    """Whether training labels with `model.mirror` too, which doubles its embedding time."""
    use_tracks: bool = True
    """Cluster the means of tracks, and never join two that share a frame."""
    backend: Literal["auto", "faiss", "faiss-ivf"] = "auto"
    """The search: our exact one, faiss's exact one, or faiss's approximate one."""


class MemoryConfig(Section):
    update: Literal["hard", "mean", "sequential"] = "mean"
    """Which of a cluster's images in the batch move its row."""
    momentum: Share = 0.2
    """The share of a row that an update keeps."""
    temperature: Rate = 0.05
    """The softmax temperature of the cluster loss."""
    proxy_weight: float = Field(0, ge=0)
    """The weight of the loss against one row per cluster and camera. 0 turns it off."""
    proxy_temperature: Rate = 0.07
    """The softmax temperature of the proxy loss."""


class TrainConfig(Section):
    epochs: Count | Auto = "auto"
    """Rounds of clustering and training: `auto` is 40. 0 saves and evaluates the starting model."""
    steps_per_epoch: Positive | Auto = "auto"
    """`auto` is one pass over the images, within 10 to 2,000 steps."""
    batch_size: Annotated[int, Field(ge=2, le=16384)] | Auto = "auto"
    """Images in a step, over all ranks. `auto` grows with the set, from 64 to 1,024."""
    reference_batch_size: Positive | None = None
    """A batch n times this large multiplies the rate by sqrt(n), and the EMA's pace by n."""
    images_per_cluster: Positive = 4
    """How many images of each cluster a batch holds (the K of PK sampling)."""
    optimizer: Literal["sgd", "adamw"] = "adamw"
    """The optimiser. SGD has momentum 0.9."""
    learning_rate: Rate = 1e-4
    """The peak learning rate."""
    frozen: float = Field(0, ge=0, lt=1)
    """The share of a pretrained ViT's blocks, from its first, that training leaves unchanged."""
    weight_decay: float = Field(0.05, ge=0)
    """Weight decay, applied to every weight."""
    schedule: Literal["constant", "step", "cosine"] = "constant"
    """`step` divides the rate by 10 every `decay_epochs`."""
    decay_epochs: Positive = 20
    """Epochs between two drops of the `step` schedule."""
    warmup: Share = 0
    """The share of all steps over which the rate rises from zero."""
    teacher_momentum: float = Field(0, ge=0, lt=1)
    """Above 0, EMA weights with this momentum label the images, are evaluated and are saved."""
    supervised: bool = False
    """Use the names that the data has, and cluster the unnamed images around them."""
    precision: Precision = "auto"
    """`auto` is bf16 where the hardware has it, else fp16 on a GPU and fp32 on a CPU."""
    zero_stage: int = Field(0, ge=0, le=2)
    """DeepSpeed's ZeRO stage. 1 and 2 resume only on the same number of ranks."""
    compile: bool | Auto = "auto"
    """Compile a ViT's blocks. `auto` does so on a GPU, for a run long enough to gain."""
    activation_checkpointing: bool = False
    """Recompute activations in the backward pass: the same result in less memory."""
    checkpoint_epochs: Positive | Auto = 1
    """Epochs between checkpoints; the last always has one. `auto` keeps them to 5% of the time."""
    checkpoint_minutes: float = Field(10, ge=0)
    """The longest stretch of training steps without a checkpoint."""
    checkpoints_kept: Positive = 2
    """How many checkpoints are kept. Older ones are deleted."""


class EvaluationConfig(Section):
    every: Count = 10
    """Epochs between evaluations. The last epoch is always evaluated; 0 is that one alone."""
    at_start: bool = False
    """Print the starting model's scores too."""
    batch_size: Positive | Auto = "auto"
    """Images embedded at once on each rank. It changes the speed alone."""
    include_trained: bool = False
    """Score even images and identities that the model trained on, which flatters it."""


class Config(Section):
    name: str = "run"
    """The recipe's name, which names the default run folder."""
    seed: int = Field(0, ge=0, lt=2**32)
    """The seed of random weights, batches, augmentation and stochastic depth."""
    device: Device = "auto"
    """`auto` takes a GPU where there is one."""
    plugins: Annotated[tuple[str, ...], BeforeValidator(_listed)] = ()
    """Python files or modules, separated by commas, that every rank imports first."""
    losses: dict[str, Annotated[float, Field(ge=0)]] = Field(default_factory=dict)
    """The weight of each loss term by its name, as in `losses.triplet=0.5`. `cluster` has 1."""
    data: DataConfig = DataConfig()
    model: ModelConfig = ModelConfig()
    augmentation: AugmentationConfig = AugmentationConfig()
    calibration: CalibrationConfig = CalibrationConfig()
    clustering: ClusteringConfig = ClusteringConfig()
    memory: MemoryConfig = MemoryConfig()
    train: TrainConfig = TrainConfig()
    evaluation: EvaluationConfig = EvaluationConfig()
