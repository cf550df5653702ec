"""Loading image directories: labels, decoding, grouping and invalid layouts."""

import shutil

import numpy as np
import pytest
from PIL import Image

from pairfold.data import load_images, read_new_images
from pairfold.data.splitting.folds import make_folds
from pairfold.errors import InputError


@pytest.fixture
def image_directory(stripes, tmp_path):
    return shutil.copytree(stripes, tmp_path / "images")


def decode_image(path, side=8):
    [chunk] = read_new_images(path, {"side": side})
    return chunk.features[0]


def test_classes_come_from_subdirectories_and_rows_are_sorted_by_path(stripes):
    dataset = load_images(path=str(stripes), positive="down")
    assert (dataset.features.shape, dataset.features.dtype) == ((40, 3, 32, 32), np.uint8)
    assert list(dataset.task.decode(dataset.targets)) == ["across"] * 20 + ["down"] * 20
    assert (dataset.features[23] == np.asarray(Image.open(stripes / "down" / "03.png"))).all()
    assert dataset.groups is None
    assert load_images(path=str(stripes), positive="down", n_jobs=2).fingerprint == dataset.fingerprint


@pytest.mark.parametrize(
    ("name", "image", "colour"),
    [
        ("grey.PNG", Image.new("L", (5, 30), 70), (70, 70, 70)),
        ("clear.png", Image.new("RGBA", (9, 9), (0, 0, 0, 0)), (255, 255, 255)),
        ("half.png", Image.new("LA", (9, 9), (0, 128)), (127, 127, 127)),
        ("deep.png", Image.new("I;16", (9, 9), 0x4000), (64, 64, 64)),
        ("print.JPG", Image.new("CMYK", (300, 200), (255, 0, 0, 0)), (0, 255, 255)),
        ("palette.gif", Image.new("RGB", (9, 9), "red").convert("P"), (255, 0, 0)),
        ("bits.bmp", Image.new("1", (1, 1), 1), (255, 255, 255)),
    ],
)
def test_every_image_mode_decodes_to_its_displayed_color(tmp_path, name, image, colour):
    image.save(tmp_path / name)
    assert (decode_image(tmp_path / name).transpose(1, 2, 0) == colour).all()


def test_exif_orientation_is_applied(tmp_path):
    pixels = np.zeros((40, 80), np.uint8)
    pixels[:, :40] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # turn clockwise, so the left comes to the top
    Image.fromarray(pixels).save(tmp_path / "photo.jpg", exif=exif)
    upright = decode_image(tmp_path / "photo.jpg")
    assert upright[:, :3].min() > 240 and upright[:, 5:].max() < 15


def test_hidden_and_unsupported_files_are_skipped(image_directory, stripes):
    (image_directory / "__MACOSX" / "down").mkdir(parents=True)
    for name in (".DS_Store", "down/._00.png", "down/Thumbs.db", "down/notes.txt", "__MACOSX/down/00.png"):
        (image_directory / name).write_bytes(b"\0\1")
    shutil.copy(image_directory / "down" / "00.png", image_directory / "cover.png")
    dataset = load_images(path=str(image_directory))
    assert dataset.fingerprint == load_images(path=str(stripes)).fingerprint
    assert "cover.png" in dataset.notes[0] and "notes.txt" in dataset.notes[1]


@pytest.mark.parametrize("n_bytes", [0, 200])
def test_corrupt_image_error_names_the_file(image_directory, n_bytes):
    (image_directory / "down" / "cut.png").write_bytes((image_directory / "down" / "00.png").read_bytes()[:n_bytes])
    with pytest.raises(InputError, match="down/cut.png"):
        load_images(path=str(image_directory))


def test_duplicate_images_stay_on_one_side_of_each_split(image_directory):
    for i in range(20):
        Image.open(image_directory / "down" / f"{i:02}.png").save(image_directory / "down" / f"{i:02}_copy.bmp")
    dataset = load_images(path=str(image_directory))
    for fold in make_folds(dataset, folds=4, repeats=2, seed=0):
        sides = [{row.tobytes() for row in dataset.features[rows]} for rows in (fold.train, fold.validation, fold.test)]
        assert sum(map(len, sides)) == 40


def test_subdirectories_can_be_groups(image_directory):
    for path in list(image_directory.glob("*/*.png")):
        (person := path.parent / f"person{int(path.stem) % 4}").mkdir(exist_ok=True)
        path.rename(person / path.name)
    assert list(load_images(path=str(image_directory), group="folder").groups) == [*np.repeat(range(4), 5)] * 2


def test_auto_size_respects_the_memory_budget(stripes, monkeypatch, tmp_path):
    for label in "ab":
        (tmp_path / label).mkdir()
        for i in range(3):
            Image.new("L", (500, 400), i).save(tmp_path / label / f"{i}.jpg")
    assert load_images(path=str(tmp_path)).features.shape[2:] == (224, 224)
    monkeypatch.setattr("pairfold.data.images.MEMORY_BUDGET_BYTES", 100_000)
    assert load_images(path=str(tmp_path)).features.shape[2:] == (64, 64)


def test_invalid_directory_layout_is_rejected(image_directory, tmp_path):
    with pytest.raises(InputError, match="subdirectory for each"):
        load_images(path=str(image_directory / "down"))
    with pytest.raises(InputError, match="no directory"):
        load_images(path=str(image_directory / "sideways"))
    for split in ("train", "test"):
        shutil.copytree(image_directory, tmp_path / "splits" / split)
    with pytest.raises(InputError, match="splits, not classes"):
        load_images(path=str(tmp_path / "splits"))
