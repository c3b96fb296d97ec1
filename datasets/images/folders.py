"""Reading a folder of class folders, or of train/ and test/ folders that hold class folders."""

import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ...shared.arrays import Array
from ...shared.errors import InputError, describe
from ..dataset import MOST_BYTES, RawData
from ..layout import SPLIT_NAMES, is_hidden
from ..spec import LARGEST_SIDE

# Threads do not help with smaller files, which take longer to open, under the interpreter lock, than to decode.
_FEWEST_BYTES_FOR_THREADS = 10_000
_NOT_IMAGES = (".txt", ".md", ".csv", ".json", ".xml", ".db", ".ini", ".zip", ".pdf", ".xlsx", ".docx")


def read_folder(root: Path, image_size: int | None) -> RawData:
    """Read all images under `root`, each labelled with the name of its class folder."""
    files = []
    labels = []
    given_split = []
    for parent, split in _split_folders(root).items():
        for class_folder in _subfolders(parent):
            found = image_files(class_folder)
            files += found
            labels += [class_folder.name.strip()] * len(found)
            given_split += [split] * len(found)
    if not files:
        raise InputError(f"{root} has no class folders. Lay it out as {root / 'CLASS' / 'image.png'}.")
    classes, y = np.unique(labels, return_inverse=True)
    x = _read_images(files, image_size)
    return RawData(x, y.astype(np.int64), tuple(classes.tolist()), np.array(given_split), pixels=True)


def image_files(folder: Path) -> list[Path]:
    """List the images in a folder and its subfolders.

    Every file counts but known documents, so that an image in a format that Pillow lacks is refused and not dropped.
    """

    def files_within(parent: Path) -> Iterator[Path]:
        for entry in _sorted_entries(parent):
            if entry.is_dir(follow_symlinks=False):
                yield from files_within(parent / entry.name)
            elif not entry.is_dir() and not entry.name.lower().endswith(_NOT_IMAGES):
                yield parent / entry.name

    files = list(files_within(folder))
    if not files:
        raise InputError(f"{folder} holds no images. Fill it or remove it.")
    return files


def read_image(file: Path, size: tuple[int, int] | None) -> Array:
    """Read an image as (channels, height, width), with one channel if it has no colour, however it was saved."""
    try:
        with Image.open(file) as opened:
            image = ImageOps.exif_transpose(opened)
        if image.mode.startswith(("I", "F")):  # These are 16-bit scans, which a conversion to 8 bits would clip.
            image = Image.fromarray(np.asarray(image, np.float32))
        elif image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
        elif image.mode not in ("L", "RGB"):
            image = image.convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{file} is not a readable image ({describe(error)}). Save it as PNG or remove it.") from None
    if size:
        image = image.resize(size, Image.Resampling.BILINEAR)
    pixels = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
    is_grey = len(pixels) > 1 and (pixels == pixels[0]).all()
    return pixels[:1].copy() if is_grey else pixels


def width_and_height(shape: tuple[int, ...]) -> tuple[int, int]:
    """Turn the shape (channels, height, width) into a size as Pillow and people give it."""
    return shape[2], shape[1]


def _split_folders(root: Path) -> dict[Path, str]:
    """Find the folders that hold class folders, each with the split that it stands for."""
    folders = _subfolders(root)
    splits = {folder: split for folder in folders if (split := _split_named_by(folder))}
    # "train" and "valid" can be classes too, but then they hold images and not folders.
    all_named_like_splits = len(splits) == len(folders) and "train" in splits.values()
    if not all_named_like_splits and not any(_subfolders(folder) for folder in splits):
        _require_one_level_of_classes(root, folders)
        return {root: "train"}
    if strays := [folder for folder in folders if folder not in splits]:
        raise InputError(f"{strays[0]} stands beside {next(iter(splits))} but is not train, val or test. Move it out.")
    if "train" not in splits.values():
        raise InputError(f"{root} has no train folder. Add one, or pass the folder that holds the class folders.")
    if flat := [folder for folder in splits if not _subfolders(folder)]:
        raise InputError(f"{flat[0]} has no class folders, so its images have no labels. Sort them, or move it out.")
    if "test" not in splits.values():  # The only held-out split, as in ImageNet, is the one to report on.
        return {folder: "test" if split == "validation" else split for folder, split in splits.items()}
    return splits


def _require_one_level_of_classes(root: Path, folders: list[Path]) -> None:
    """Refuse folders that all have the same subfolders, since they may be sites or splits and not classes."""
    listings = {tuple(inner.name for inner in _subfolders(folder)) for folder in folders}
    names = listings.pop() if len(listings) == 1 else ()
    if len(names) > 1:
        raise InputError(
            f"Every folder in {root} holds {names[0]}, {names[1]}, so either level could be the classes. Name the "
            "outer ones train and test, repeat --dataset if they are sites, or put the images straight into class "
            "folders."
        )


def _split_named_by(folder: Path) -> str | None:
    """Return the split in a folder's name. If it has subfolders, a name such as seg_train or "Test Set" counts too."""
    name = folder.name.lower()
    words = re.findall("[a-z]+", name) if _subfolders(folder) else [name]
    return next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), None)


def _sorted_entries(parent: Path) -> list[os.DirEntry[str]]:
    with os.scandir(parent) as entries:
        visible = [entry for entry in entries if not is_hidden(entry.name)]
    return sorted(visible, key=lambda entry: os.path.normcase(entry.name))


def _subfolders(parent: Path) -> list[Path]:
    return [parent / entry.name for entry in _sorted_entries(parent) if entry.is_dir()]


def _read_images(files: list[Path], image_size: int | None) -> Array:
    """Read images of one size and depth into one array. Grey images among coloured ones get three channels."""
    new_size = (image_size, image_size) if image_size else None
    images: list[Array] = []
    for file, image in zip(files, _decode(files, new_size), strict=True):
        first = images[0] if images else image
        size = width_and_height(image.shape)
        first_size = width_and_height(first.shape)
        if size != first_size:
            raise InputError(f"{file} is {size} and {files[0]} is {first_size} pixels. Pass --image-size to resize.")
        if max(size) > LARGEST_SIDE or image.nbytes * len(files) > MOST_BYTES:
            raise InputError(
                f"{len(files)} images of {size} pixels pass the limit of {LARGEST_SIDE} per side or "
                f"{MOST_BYTES // 2**30} GiB in all. Pass a smaller --image-size, such as 64."
            )
        if image.dtype != first.dtype:
            raise InputError(f"Only one of {file} and {files[0]} has 8 bits per channel. Save all images at one depth.")
        images.append(image)
    channels = max(len(image) for image in images)
    shape = (channels, *images[0].shape[1:])
    return np.stack([image if image.shape == shape else np.broadcast_to(image, shape) for image in images])


def _decode(files: list[Path], size: tuple[int, int] | None) -> Iterator[Array]:
    """Decode a few images at a time, so that ones that are too large are refused before they fill the memory."""
    read = partial(read_image, size=size)
    if files[0].stat().st_size < _FEWEST_BYTES_FOR_THREADS:
        yield from map(read, files)
        return
    threads = os.cpu_count() or 1
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(files), 4 * threads):
            yield from pool.map(read, files[start : start + 4 * threads])
