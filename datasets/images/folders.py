"""A user's folder of class folders, or of train/ and test/ folders that hold class folders."""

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
from ..dataset import MOST_BYTES, Source
from ..layout import SPLIT_NAMES, hidden
from ..spec import LARGEST_SIDE

_THREADS_FROM = 10_000  # Bytes. A smaller file takes longer to open, under the interpreter lock, than to decode.
_CLUTTER = (".txt", ".md", ".csv", ".json", ".xml", ".db", ".ini", ".zip", ".pdf", ".xlsx", ".docx")


def read_folder(root: Path, image_size: int | None) -> Source:
    found = [
        (split, folder.name.strip(), file)
        for parent, split in _split_folders(root).items()
        for folder in _subfolders(parent)
        for file in image_files(folder)
    ]
    if not found:
        raise InputError(f"{root} has no class folders. Lay it out as {root / 'CLASS' / 'image.png'}.")
    given, labels, files = zip(*found, strict=True)
    classes, y = np.unique(labels, return_inverse=True)
    return Source(_stack(list(files), image_size), y.astype(np.int64), tuple(classes.tolist()), np.array(given))


def _split_folders(root: Path) -> dict[Path, str]:
    folders = _subfolders(root)
    splits = {folder: split for folder in folders if (split := _split_named(folder))}
    # "train" and "valid" can be classes too, but then they hold images rather than folders.
    if not any(map(_subfolders, splits)) and (len(splits) < len(folders) or "train" not in splits.values()):
        inner = {tuple(sub.name for sub in _subfolders(folder)) for folder in folders}
        if len(inner) == 1 and len(names := inner.pop()) > 1:
            raise InputError(
                f"Every folder in {root} holds {names[0]}, {names[1]}, so either level could be the classes. "
                "Name the outer ones train and test, or put the images straight into class folders."
            )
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


def _split_named(folder: Path) -> str | None:
    """Around class folders, a name such as seg_train or "Test Set" counts too."""
    words = re.findall("[a-z]+", folder.name.lower()) if _subfolders(folder) else [folder.name.lower()]
    return next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), None)


def _visible(parent: Path) -> list[os.DirEntry[str]]:
    with os.scandir(parent) as entries:
        return sorted((e for e in entries if not hidden(e.name)), key=lambda entry: os.path.normcase(entry.name))


def _subfolders(parent: Path) -> list[Path]:
    return [parent / entry.name for entry in _visible(parent) if entry.is_dir()]


def image_files(folder: Path) -> list[Path]:
    """Everything but known clutter, so that an image in a form that Pillow lacks is refused, not dropped."""

    def within(parent: Path) -> Iterator[Path]:
        for entry in _visible(parent):
            if entry.is_dir(follow_symlinks=False):
                yield from within(parent / entry.name)
            elif not entry.is_dir() and not entry.name.lower().endswith(_CLUTTER):
                yield parent / entry.name

    if files := list(within(folder)):
        return files
    raise InputError(f"{folder} holds no images. Fill it or remove it.")


def _decoded(files: list[Path], size: tuple[int, int] | None) -> Iterator[Array]:
    """A few at a time, so that images that are too large are refused before they fill the memory."""
    read = partial(read_image, size=size)
    cores = os.cpu_count() or 1
    with ThreadPoolExecutor(cores) as pool:
        groups = (files[at : at + 4 * cores] for at in range(0, len(files), 4 * cores))
        large = files[0].stat().st_size >= _THREADS_FROM
        yield from (image for group in groups for image in pool.map(read, group)) if large else map(read, files)


def _stack(files: list[Path], image_size: int | None) -> Array:
    images: list[Array] = []
    for file, image in zip(files, _decoded(files, (image_size, image_size) if image_size else None), strict=True):
        size = image.shape[:0:-1]
        first_size = (images[0] if images else image).shape[:0:-1]
        if size != first_size:
            raise InputError(f"{file} is {size} and {files[0]} is {first_size} pixels. Pass --image-size to resize.")
        if max(size) > LARGEST_SIDE or image.nbytes * len(files) > MOST_BYTES:
            raise InputError(
                f"{len(files)} images of {size} pixels pass the limit of {LARGEST_SIDE} a side or "
                f"{MOST_BYTES // 2**30} GiB in all. Pass a smaller --image-size, such as 64."
            )
        if images and image.dtype != images[0].dtype:
            raise InputError(f"Only one of {file} and {files[0]} has 8 bits a channel. Save all images at one depth.")
        images.append(image)
    shape = (max(len(image) for image in images), *images[0].shape[1:])
    return np.stack([image if image.shape == shape else np.broadcast_to(image, shape) for image in images])


def read_image(file: Path, size: tuple[int, int] | None) -> Array:
    """Channels first, and only one if the image has no colour, however it was saved."""
    try:
        with Image.open(file) as opened:
            image = ImageOps.exif_transpose(opened)
        if image.mode.startswith(("I", "F")):  # 16-bit scans, which a conversion to 8 bits would clip.
            image = Image.fromarray(np.asarray(image, np.float32))
        elif image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
        elif image.mode not in ("L", "RGB"):
            image = image.convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{file} is not a readable image ({describe(error)}). Save it as PNG or remove it.") from None
    if size:
        image = image.resize(size, Image.Resampling.BILINEAR)
    pixels = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
    return pixels[:1].copy() if len(pixels) > 1 and (pixels == pixels[0]).all() else pixels
