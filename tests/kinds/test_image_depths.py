"""An image decodes to the same pixels at any bit depth."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from pairfold.data import load_images, read_new_images
from pairfold.errors import InputError


def make_images(n_bands=1, seed=0):
    """Return intensities from 0 to 1. The second class is darker, which per-image scaling would hide."""
    intensities = np.random.default_rng(seed).random((6, 12, 12, n_bands))
    intensities[:3, 0, :2] = [[0], [1]]
    intensities[3:] /= 2
    return intensities


def write_images(root, images, suffix="tif", **options):
    for i, values in enumerate(images):
        path = root / "ab"[i // 3] / f"{i}.{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        if suffix == "tif":
            planes = np.moveaxis(values, 2, 0) if options.get("planarconfig") else values.squeeze()
            tifffile.imwrite(path, planes, **{"photometric": "rgb" if values.shape[2] > 2 else None} | options)
        elif suffix == "png":
            path.write_bytes(imagecodecs.png_encode(values))
        else:
            Image.fromarray(values[..., 0]).save(path)
    return str(root)


def assert_pixels_match(features, intensities, tolerance=1):
    assert np.abs(features - 255 * intensities.transpose(0, 3, 1, 2)).max() <= tolerance


@pytest.mark.parametrize("n_bands", [1, 3])
@pytest.mark.parametrize(
    ("dtype", "black", "white", "options"),
    [
        ("uint16", 0, 1023, {}),
        ("uint16", 0, 1023, {"bitspersample": 10}),
        ("uint16", 0, 4095, {"compression": "lzw"}),
        ("uint16", 0, 1023, {"suffix": "png"}),
        (">u2", 0, 65535, {}),
        ("uint16", 30_000, 30_900, {}),
        ("int16", -1000, 3000, {}),
        ("int32", 0, 2**31 - 1, {}),
        ("uint32", 0, 2**32 - 1, {}),
        ("float32", 0, 1, {}),
        ("float32", 0, 255, {}),
        ("float32", -2e-9, 3e-9, {}),
        ("float64", 5e9, 5e9 + 1, {"bigtiff": True}),
    ],
)
def test_every_bit_depth_decodes_to_the_same_pixels(tmp_path, n_bands, dtype, black, white, options):
    intensities = make_images(n_bands)
    dataset = load_images(path=write_images(tmp_path, (black + intensities * (white - black)).astype(dtype), **options))
    assert_pixels_match(dataset.features, intensities)
    [dark] = read_new_images(tmp_path / "b", dataset.schema)
    assert (dark.features == dataset.features[3:]).all()


def test_tiff_planes_orientation_polarity_and_alpha_are_applied(tmp_path):
    def read(name, intensities, **options):
        return load_images(
            path=write_images(tmp_path / name, (intensities * 65535).astype(np.uint16), **options)
        ).features

    grey, colour = make_images(), make_images(3)
    assert_pixels_match(read("planes", colour, planarconfig="separate"), colour)
    assert_pixels_match(read("turned", grey, extratags=[(274, "H", 1, 3)]), grey[:, ::-1, ::-1])
    assert_pixels_match(read("negative", grey, photometric="miniswhite"), 1 - grey)
    assert_pixels_match(
        read("clear", np.concatenate([colour, 0 * grey], 3), extrasamples=["unassalpha"]), 1 + 0 * colour
    )
    assert_pixels_match(read("pgm", grey, suffix="pgm"), grey)


def test_outlier_and_nan_pixels_do_not_change_the_range(tmp_path):
    intensities = make_images()
    values = (intensities * 1023).astype(np.float32)
    values[4, 5, 5], values[1, 5, 5] = 65535, np.nan
    intensities[4, 5, 5], intensities[1, 5, 5] = 1, 0
    assert_pixels_match(load_images(path=write_images(tmp_path, values)).features, intensities)


def test_8_bit_images_are_not_rescaled_and_rescaling_can_be_disabled(tmp_path):
    dim = (make_images() * 20).astype(np.uint8)
    assert_pixels_match(load_images(path=write_images(tmp_path / "dim", dim)).features, dim / 255, tolerance=0.01)
    high_depth = write_images(tmp_path / "deep", dim.astype(np.uint16) * 256 + 255)
    assert_pixels_match(load_images(path=high_depth, rescale=False).features, dim / 255, tolerance=0.01)


@pytest.mark.parametrize(("dtype", "cause"), [("float32", "float32 values"), ("uint16", "had 0 to 1023")])
def test_new_image_with_another_bit_depth_is_rejected(tmp_path, dtype, cause):
    schema = load_images(path=write_images(tmp_path / "old", (make_images() * 1023).astype(np.uint16))).schema
    with pytest.raises(InputError, match=f"0.tif .*{cause}"):
        list(read_new_images(write_images(tmp_path / "new", (make_images() * 65535).astype(dtype)), schema))


@pytest.mark.parametrize("n_bytes", [3, 20, 300])
def test_truncated_tiff_error_names_the_file(tmp_path, n_bytes):
    directory = write_images(tmp_path, make_images().astype(np.float32), compression="zlib")
    (tmp_path / "a" / "1.tif").write_bytes((tmp_path / "a" / "1.tif").read_bytes()[:n_bytes])
    with pytest.raises(InputError, match="a/1.tif"):
        load_images(path=directory)
