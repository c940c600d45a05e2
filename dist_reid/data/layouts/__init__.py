"""From `data.path` to images: a published set, a folder tree, a manifest or the demo set."""

from collections.abc import Iterable
from pathlib import Path

from dist_reid.config import DEMO_DATA, DataConfig
from dist_reid.console import printable, say
from dist_reid.data.cache import drop_outdated
from dist_reid.data.demo import demo_manifest
from dist_reid.data.layouts import manifest, published
from dist_reid.data.layouts.listing import Listing
from dist_reid.data.layouts.split_names import UNUSED
from dist_reid.data.layouts.splits import NOT_CHOSEN, split_images
from dist_reid.data.layouts.trees import label_paths, read_tree
from dist_reid.data.layouts.walk import UNDECODABLE, is_image, is_undecodable
from dist_reid.data.sets import Dataset, ImageSet, Skipped, by_reason
from dist_reid.errors import UserError

_EXAMPLES = 3
# These lose no picture that the user counts on, so only `inspect` lists them.
_HARMLESS = ("no image suffix", "hidden or system", "link to a", "repeated row", "junk")


def load_dataset(settings: DataConfig) -> Dataset:
    """The training images, queries and gallery. No image is opened; any left out are named."""
    listing = read_listing(settings)
    dataset = split_images(listing, listing.images(), settings)
    name_skipped(dataset.skipped)
    return dataset


def load_labelled(settings: DataConfig) -> ImageSet:
    """Every image that has an identity, whatever its split, sorted by path."""
    listing = read_listing(settings)
    name_skipped(listing.skipped)
    images = listing.images()
    if images.identities is None:
        raise UserError(no_identities(settings.path))
    labelled = _without_repeats(images.subset(images.identities >= 0))
    return labelled.subset(sorted(range(len(labelled)), key=labelled.paths.__getitem__))


def list_images(settings: DataConfig) -> ImageSet:
    """Every image of a folder (sorted) or a manifest (in its order), or the one file named."""
    path = existing_path(settings)
    if path.is_dir():
        drop_outdated(path)
        listing = manifest.with_crop_manifest(read_tree(path, settings))
        if not settings.pattern and "camera" not in listing.columns:
            published.add_cameras(listing)
    elif is_image(path.name):
        listing = Listing("file", path.parent, [path.name], label_paths([path.name], settings))
    else:
        listing = read_listing(settings)
    name_skipped(listing.skipped)
    return _without_repeats(listing.images())


def read_listing(settings: DataConfig) -> Listing:
    """The data's paths, labels and given splits, whatever its layout."""
    path = existing_path(settings)
    drop_outdated(path if path.is_dir() else path.parent)
    if path.is_dir():
        return _read_folder(path, settings)
    if is_undecodable(path.name):
        raise UserError(f"{path} is {UNDECODABLE}.")
    if path.suffix.lower() not in manifest.SUFFIXES:
        raise UserError(f"{path} is neither a folder nor a CSV manifest. Give one of those.")
    listing = manifest.read_manifest(path, settings)
    if settings.path == DEMO_DATA:
        listing.layout = "demo"
    return listing


def existing_path(settings: DataConfig) -> Path:
    """The absolute folder or file that `data.path` means."""
    if not settings.path:
        raise UserError("No data was given. Name a folder of images or a CSV manifest with --data.")
    if settings.path == DEMO_DATA:
        return demo_manifest()
    path = Path(settings.path).expanduser()
    try:
        path.stat()
    except FileNotFoundError as error:
        raise UserError(f"{path} does not exist. Check the path to the images.") from error
    except OSError as error:
        raise UserError(f"Cannot open {path}: {error.strerror}.") from error
    # A linked file keeps its own name and folder: a manifest's paths are relative to those.
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def name_skipped(skipped: Iterable[Skipped]) -> None:
    """Say which pictures a command goes without, and why."""
    for reason, paths in by_reason(skipped).items():
        if not reason.startswith((*_HARMLESS, NOT_CHOSEN, UNUSED["extra test"])):
            names = ", ".join(map(printable, paths[:_EXAMPLES]))
            more = ", ...; `dist-reid inspect` lists all" if len(paths) > _EXAMPLES else ""
            say(f"Left out {len(paths):,} ({names}{more}): {reason}.", "yellow")


def no_identities(path: object) -> str:
    return (
        f"{path} has no identities. If its folders are identities, set data.folders=identity;"
        " otherwise set data.pattern, or give a manifest with a column named identity."
    )


def _read_folder(folder: Path, settings: DataConfig) -> Listing:
    if not settings.pattern and (listing := published.read_published(folder)):
        if settings.folders != "ignore":
            say(f"data.folders is not used: {folder} has the {listing.layout} layout.")
        return listing
    listing = manifest.with_crop_manifest(read_tree(folder, settings))
    if not settings.pattern and "camera" not in listing.columns:
        published.read_names(listing)
    manifest.point_out_unused(listing)
    return listing


def _without_repeats(images: ImageSet) -> ImageSet:
    """A manifest may list one file in two splits."""
    return images.subset(list({path: row for row, path in enumerate(images.paths)}.values()))
