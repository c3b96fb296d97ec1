from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from flkit import datasets
from flkit.datasets import loading as images
from flkit.datasets.images.formats import ARRAY_READERS
from flkit.datasets.images.npz import read_npz
from flkit.datasets.scaling import scaling_for
from flkit.datasets.unlabelled import array_rows
from flkit.shared.errors import InputError


def load(arrays, **options):
    np.savez("data.npz", **arrays)
    return images.load("data.npz", **options)


def changed(arrays, letter, change):
    return {key: change(value) if key[0] == letter else value for key, value in arrays.items()}


def save_folder(root, x, y, mode=None):
    for number, (pixels, label) in enumerate(zip(x, y, strict=True)):
        Path(root, "abc"[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).convert(mode).save(Path(root, "abc"[label], f"{number:03}.png"))


def test_a_user_s_test_split_is_kept_unless_pooled(arrays):
    assert load(arrays).rows["test"].tolist() == list(range(90, 120))
    assert [len(rows) for rows in load(arrays, split="pooled").rows.values()] == [72, 12, 36]


def test_a_user_s_validation_split_is_kept(arrays):
    data = load(arrays | {"x_val": arrays["x_test"][:9], "y_val": arrays["y_test"][:9]})
    assert [len(rows) for rows in data.rows.values()] == [90, 9, 30]


@pytest.mark.parametrize(
    ("letter", "change"),
    [
        ("x", lambda x: x.transpose(0, 3, 1, 2)),
        ("x", lambda x: x / 255),
        ("x", lambda x: x.astype(">i4")),
        ("x", np.asfortranarray),
        ("y", lambda y: y[:, None]),
        ("y", lambda y: np.eye(3)[y]),
        ("y", lambda y: y * 10.0 + 1),
        ("y", lambda y: np.array(["cat", "dog ", "émeu"])[y]),
        ("y", lambda y: np.array([b"a", b"b", b"c"])[y]),
    ],
)
def test_arrays_as_people_save_them_read_alike(arrays, letter, change):
    clean = load(arrays)
    other = load(changed(arrays, letter, change))
    np.testing.assert_allclose(scaling_for(other).apply(other.x), clean.x / 255, rtol=1e-6)
    np.testing.assert_equal((other.y, other.rows), (clean.y, clean.rows))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: {"x": a["x_train"]}, "no array x_train. It holds x;"),
        (lambda a: a | {"y_train": a["y_train"][1:]}, "90 rows and y_train has 89"),
        (lambda a: a | {"x_test": a["x_test"][:, :8]}, "one shape"),
        (lambda a: a | {"x_test": a["x_test"] / 255}, "Scale them alike"),
        (lambda a: changed(a | {"x_test": a["x_test"] / 255}, "x", lambda x: x.reshape(-1, 432)), "Scale them alike"),
        (lambda a: a | {"x_test": a["x_test"] * np.nan}, "NaN or infinite"),
        (lambda a: a | {"y_test": a["y_test"] + 0.5}, "whole numbers or text"),
        (lambda a: a | {"y_test": a["y_test"] + 1}, 'class "3" has no training rows'),
        (lambda a: a | {"y_test": a["y_test"].astype(object)}, "never loads Python objects"),
        (lambda a: changed(a, "y", np.zeros_like), "1 distinct labels"),
        (lambda a: a | {"weights": a["y_train"], "meta": {"by": "me"}}, "holds weights, meta, which flkit would not"),
        (lambda a: a | {"X_train": a["x_train"]}, "differ only in case"),
        (lambda a: changed(a, "y", lambda y: y.astype(str)) | {"class_names": list("abc")}, "lists other words"),
        (lambda a: a | {"client_train": a["y_train"]}, "no array client_test"),
        (lambda a: a | {"client_train": a["y_train"], "client_test": [0]}, "30 rows and client_test has 1"),
    ],
)
def test_bad_arrays_are_refused_with_their_cause(arrays, change, message):
    with pytest.raises(InputError, match=message):
        load(change(arrays))


def test_a_folder_reads_as_its_images_whatever_lies_beside_them(arrays):
    for split in ("train", "test"):
        save_folder(f"pets/{split.title()}_set", arrays[f"x_{split}"], arrays[f"y_{split}"], "RGBA")
    Path("pets/Train_set/.ipynb_checkpoints").mkdir()
    for clutter in (".DS_Store", "._000.png", "Thumbs.db", "notes.txt"):
        Path("pets/Train_set/a", clutter).write_text("not an image")
    data = images.load("pets")
    assert data.classes == ("a", "b", "c")
    by_class = np.argsort(arrays["y_test"], kind="stable")
    np.testing.assert_equal(data.x[data.rows["test"]], arrays["x_test"][by_class].transpose(0, 3, 1, 2))


def test_grey_images_have_one_channel_and_keep_their_depth(arrays):
    grey = arrays["x_train"][..., 0]
    y = arrays["y_train"]
    save_folder("rgb", grey, y, "RGB")
    save_folder("deep", grey.astype(np.uint16) * 257, y)
    rgb = images.load("rgb")
    deep = images.load("deep")
    assert rgb.shape == deep.shape == (1, 12, 12)
    np.testing.assert_allclose(scaling_for(deep).apply(deep.x), scaling_for(rgb).apply(rgb.x), rtol=1e-6)


def test_mixed_sizes_need_image_size_and_a_broken_image_is_named(arrays):
    save_folder("pets", arrays["x_train"], arrays["y_train"])
    Image.new("L", (20, 30)).save("pets/b/big.jpg")
    with pytest.raises(InputError, match=r"big\.jpg.*--image-size"):
        images.load("pets")
    assert images.load("pets", image_size=8).x.shape == (91, 3, 8, 8)
    Path("pets/b/big.jpg").write_bytes(b"half a download")
    with pytest.raises(InputError, match=r"big\.jpg is not a readable image"):
        images.load("pets")


def test_folders_that_might_be_splits_are_not_taken_for_classes(arrays):
    for site in ("north", "south"):
        save_folder(f"pets/{site}", arrays["x_test"], arrays["y_test"])
    with pytest.raises(InputError, match="either level could be the classes"):
        images.load("pets")


def test_client_arrays_give_each_row_its_client(arrays):
    data = load(arrays | {"client_train": np.repeat([10, 2, 7], [49, 27, 14]), "client_test": np.resize([2, 10], 30)})
    assert data.sites == ["2", "7", "10"]
    sizes = [[len(own) for own in data.site_assignment.rows_by_site(rows)] for rows in data.rows.values()]
    assert sizes == [[23, 12, 42], [4, 2, 7], [15, 0, 15]]
    result = datasets.partition(dataset="data.npz", report=False)
    assert result.table["rows"].tolist() == [23, 12, 42]
    assert "0: 2, 1: 7, 2: 10" in repr(result)


def test_a_reader_in_the_registry_serves_single_files_and_sites(arrays, monkeypatch):
    monkeypatch.setitem(ARRAY_READERS, ".scan", read_npz)
    Path("sites").mkdir()
    for name in ("north", "south"):
        with Path("sites", f"{name}.scan").open("wb") as file:
            np.savez(file, **arrays)
    assert images.load("sites/north.scan").fingerprint == load(arrays).fingerprint
    data = load(arrays)
    new_rows = array_rows("sites/north.scan", data.shape, scaling_for(data), resize=False)
    np.testing.assert_equal(np.concatenate(list(new_rows.batches)), data.x)
    assert "0: north, 1: south" in repr(datasets.partition(dataset="sites", report=False))
