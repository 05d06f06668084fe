import numpy as np
import pytest
from PIL import Image

from capsnet_gtsrb import read_image
from capsnet_gtsrb.data import augmentation
from capsnet_gtsrb.data.drawn import draw_speed_limit
from capsnet_gtsrb.data.images import to_inputs, to_levels
from capsnet_gtsrb.data.transforms import affine
from pc_adv import InputError
from tests.signs.helpers import noise

SIGN = draw_speed_limit()
LARGE = Image.fromarray(draw_speed_limit((256, 256, 3)))


def difference(path, expected=SIGN, **kwargs):
    return np.abs(read_image(path, **kwargs).astype(int) - expected).mean()


@pytest.mark.parametrize("name", ["a.png", "a.ppm", "a.bmp", "a.TIFF"])
def test_an_image_of_the_right_size_keeps_every_value(name):
    Image.fromarray(noise(32, 32, 3)).save(name)
    np.testing.assert_array_equal(read_image(name), noise(32, 32, 3))
    np.testing.assert_array_equal(to_levels(to_inputs(read_image(name))), noise(32, 32, 3))


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("a.jpg", "RGB"),
        ("a.jpg", "CMYK"),
        ("a.tif", "CMYK"),
        ("a.webp", "RGB"),
        ("a.gif", "RGB"),
        ("a.png", "P"),
        ("a.png", "RGBA"),
    ],
)
def test_formats_modes_and_sizes_give_the_same_sign(name, mode, tmp_path):
    stretched = LARGE.resize((640, 300))
    (stretched.quantize() if mode == "P" else stretched.convert(mode)).save(name)
    assert difference(name) < 2
    assert difference((tmp_path / name).rename("misnamed.bmp")) < 2


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm"])
def test_sixteen_bits_are_scaled_and_not_clipped(name):
    grey = noise(32, 32)
    Image.fromarray(grey.astype(np.uint16) * 257).save(name)
    np.testing.assert_array_equal(read_image(name), np.dstack([grey] * 3))
    np.testing.assert_array_equal(read_image(name, (32, 32, 1))[..., 0], grey)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_what_is_transparent_is_white_whatever_hides_there(mode):
    Image.new(mode, (9, 9)).save("a.png", **({"transparency": 0} if mode == "P" else {}))
    assert read_image("a.png").min() == 255


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.tif"])
def test_the_crop_is_in_the_upright_photo(name):
    scene, exif = Image.new("RGB", (700, 400), "green"), Image.Exif()
    scene.paste(LARGE, (400, 100))
    exif[0x0112] = 6
    scene.transpose(Image.Transpose.ROTATE_90).save(name, exif=exif)
    assert difference(name, crop=(400, 100, 656, 356)) < 2.5
    for box in ((400, 100, 256, 256), (0, 0, 400, 700), (-1, 0, 9, 9)):
        with pytest.raises(InputError, match="no box within its 700 by 400"):
            read_image(name, crop=box)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".ppm", ".bmp", ".gif", ".tif"])
def test_a_cut_off_file_is_refused(suffix, tmp_path):
    path = tmp_path / f"a{suffix}"
    LARGE.save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="damaged"):
        read_image(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (b"<html>", "not one of JPEG"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not one of JPEG"),
        (b"P6 10001 10000 255\n", "100 megapixels"),
        (b"P6 90000 90000 255\n", "100 megapixels"),
    ],
)
def test_other_bad_files(content, message, tmp_path):
    (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(InputError, match=rf"^a\.jpg: .*{message}"):
        read_image("a.jpg")


def test_transforms_have_their_known_answers():
    images = to_inputs(noise(2, 8, 8, 3))
    np.testing.assert_array_equal(affine(images), images)
    np.testing.assert_allclose(affine(images, degrees=[90, 0]), [np.rot90(images[0]), images[1]], atol=1e-5)
    np.testing.assert_allclose(affine(images, right=2, down=-1)[:, :-1, 2:], images[:, 1:, :-2], atol=1e-6)
    ramp = np.broadcast_to(np.arange(8, dtype="float32")[:, None], (1, 8, 8, 1))
    np.testing.assert_allclose(affine(ramp, zoom=2)[0, 0, :, 0], 1.75 + np.arange(8) / 2)


@pytest.mark.parametrize(("fill", "fill_mode"), [("edge", "nearest"), ("black", "constant")])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_transforms_equal_those_of_tensorflow_addons(fill, fill_mode):
    addons = pytest.importorskip("tensorflow_addons", reason="its last build needs Python 3.11 or older")
    images, settings = to_inputs(noise(2, 20, 32, 3)), {"interpolation": "bilinear", "fill_mode": fill_mode}
    turned = addons.image.rotate(images, np.radians([30, -100]).astype("float32"), **settings)
    np.testing.assert_allclose(affine(images, degrees=[30, -100], fill=fill), turned, atol=1e-4)
    shifted = addons.image.translate(images, [3.5, -2.25], **settings)
    np.testing.assert_allclose(affine(images, right=3.5, down=-2.25, fill=fill), shifted, atol=1e-4)
    shrunk = addons.image.transform(images, [2, 0, -15.5, 0, 2, -9.5, 0, 0], **settings)
    np.testing.assert_allclose(affine(images, zoom=0.5, fill=fill), shrunk, atol=1e-4)


def test_only_kumars_augmentation_flips_and_it_fades():
    random, images = np.random.default_rng(0), np.zeros((50, 32, 32, 3), np.float32)
    images[:, :, :16] = 0.9

    def flipped(batch):
        assert (batch.dtype, batch.min() >= 0, batch.max() <= 1) == (np.float32, True, True)
        return np.mean(batch[:, :, :16].sum(axis=(1, 2, 3)) < batch[:, :, 16:].sum(axis=(1, 2, 3)))

    assert flipped(augmentation.mild(images, random)) == 0
    assert 0.3 < flipped(augmentation.kumar(images, 0, random)) < 0.7
    augmented = [augmentation.kumar(images[:1], 9000, random).std() != images[:1].std() for _ in range(400)]
    assert np.mean(augmented) == pytest.approx(0.99 * 0.9**10, abs=0.06)
