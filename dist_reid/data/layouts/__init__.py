"""From `data.path` to images: a published set, a folder tree, a manifest or the demo set."""

from pathlib import Path

from dist_reid.config import DEMO_DATA, DataConfig
from dist_reid.console import say
from dist_reid.data.demo import demo_manifest
from dist_reid.data.layouts import manifest, published
from dist_reid.data.layouts.listing import Listing
from dist_reid.data.layouts.splits import split_listing
from dist_reid.data.layouts.trees import label_paths, read_tree
from dist_reid.data.layouts.walk import is_image
from dist_reid.data.sets import Dataset, ImageSet
from dist_reid.errors import UserError


def load_dataset(settings: DataConfig) -> Dataset:
    """The training images, queries and gallery. No image is opened."""
    return split_listing(_read(settings), settings)


def load_labelled(settings: DataConfig) -> ImageSet:
    """Every image that has an identity, whatever its split, sorted by path."""
    images = _read(settings).images()
    if images.identities is None:
        raise UserError(
            f"{settings.path} has no identities. If its folders are identities, set"
            " data.folders=identity; otherwise set data.pattern or give a manifest."
        )
    labelled = _without_repeats(images.subset(images.identities >= 0))
    return labelled.subset(sorted(range(len(labelled)), key=labelled.paths.__getitem__))


def list_images(settings: DataConfig) -> ImageSet:
    """Every image of a folder (sorted) or a manifest (in its order), or the one file named."""
    path = _existing_path(settings)
    if path.is_dir():
        listing = read_tree(path, settings)
        if not listing.columns:
            _add_published_cameras(listing)
        return listing.images()
    if is_image(path.name):
        return Listing(
            "file", path.parent, [path.name], label_paths([path.name], settings)
        ).images()
    return _without_repeats(_read(settings).images())


def _read(settings: DataConfig) -> Listing:
    path = _existing_path(settings)
    if path.is_dir():
        listing = None if settings.pattern else published.read_published(path)
        if listing and settings.folders != "ignore":
            say(f"data.folders is not used: {path} has the {listing.layout} layout.")
        return listing or read_tree(path, settings)
    if path.suffix.lower() not in manifest.SUFFIXES:
        raise UserError(f"{path} is neither a folder nor a CSV manifest. Give one of those.")
    listing = manifest.read_manifest(path, settings)
    if settings.path == DEMO_DATA:
        listing.layout = "demo"
    return listing


def _existing_path(settings: DataConfig) -> Path:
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


def _add_published_cameras(listing: Listing) -> None:
    """Read cameras from the names, if the tree is a published set or one of its folders."""
    root = listing.root
    layouts = [layout for _, layout in published.locate(root)]
    if (outer := published.recognise(root.parent)) and root.name in outer.folders:
        layouts = [outer]
    if len(set(layouts)) == 1:
        labels = (layouts[0].labels(f"{root.name}/{path}") for path in listing.paths)
        listing.columns["camera"] = [found[1] if found else "" for found in labels]


def _without_repeats(images: ImageSet) -> ImageSet:
    """A manifest may list one file in two splits."""
    return images.subset(list({path: row for row, path in enumerate(images.paths)}.values()))
