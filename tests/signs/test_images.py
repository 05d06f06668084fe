import struct
from pathlib import Path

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


def write_tiff(values, *, bits=None, photometric=1, planar=1, content=None):
    """Pillow writes few of the sample types that it reads."""
    channels, content = values[0, 0].size, content or values.tobytes()
    kind, depth = {"u": 1, "i": 2, "f": 3}[values.dtype.kind], bits or 8 * values.itemsize
    tags = {256: 32, 257: 32, 258: depth, 259: 1, 262: photometric, 273: 8, 277: channels, 278: 32}
    tags |= {279: len(content), 284: planar, 339: kind} | ({338: 1} if channels == 2 else {})
    order, magic = (">", b"MM\0*") if values.dtype.byteorder == ">" else ("<", b"II*\0")
    entries = b"".join(struct.pack(f"{order}HHIH2x", tag, 3, 1, tags[tag]) for tag in sorted(tags))
    directory = struct.pack(f"{order}H", len(tags)) + entries + bytes(4)
    Path("a.tif").write_bytes(magic + struct.pack(f"{order}I", 8 + len(content)) + content + directory)


GREY, COLOUR = noise(32, 32), noise(32, 32, 3)
TWELVE_BITS = int("".join(f"{round(value / 255 * 4095):012b}" for value in GREY.flat), 2).to_bytes(1536)
TIFFS = {
    "float": lambda: write_tiff((GREY / 255).astype("<f4")),
    "big-endian float": lambda: write_tiff((GREY / 255).astype(">f4")),
    "float with white at zero": lambda: write_tiff((1 - GREY / 255).astype("<f4"), photometric=0),
    "big-endian 16 bits": lambda: write_tiff((GREY * 257.0).astype(">u2")),
    "16 bits with white at zero": lambda: write_tiff(~(GREY * 257.0).astype("<u2"), photometric=0),
    "8 bits with white at zero": lambda: write_tiff(~GREY, photometric=0),
    "12 bits": lambda: write_tiff(GREY, bits=12, content=TWELVE_BITS),
    "16-bit colour": lambda: write_tiff((np.dstack([GREY] * 3) * 257.0).astype("<u2"), photometric=2),
    "premultiplied grey": lambda: write_tiff(np.dstack([GREY, np.full_like(GREY, 255)])),
}


@pytest.mark.parametrize("kind", TIFFS)
def test_unusual_tiffs_keep_every_grey_level(kind):
    TIFFS[kind]()
    np.testing.assert_array_equal(read_image("a.tif"), np.dstack([GREY] * 3))


@pytest.mark.parametrize(
    ("values", "tags", "message"),
    [
        (GREY.astype("<i4"), {}, "signed 32-bit integers"),
        (GREY.astype("<u4"), {}, "holds 32-bit integers"),
        (GREY.astype("<i2") * 128, {}, "signed 16-bit integers"),
        (GREY.astype("i1"), {}, "signed 8-bit integers"),
        (GREY.astype("<f4"), {}, "outside 0 to 1"),
        (np.full((32, 32), np.nan, "<f4"), {}, "outside 0 to 1"),
        (GREY.astype("<u2"), {}, "uses at most 12"),
        (COLOUR.astype("<u2") * 16, {"photometric": 2}, "uses at most 12"),
        (COLOUR.astype("<u2") * 257, {"photometric": 2, "planar": 2}, "separate planes"),
    ],
)
def test_a_tiff_without_a_clear_white_is_refused(values, tags, message):
    write_tiff(values, **tags)
    with pytest.raises(InputError, match=message):
        read_image("a.tif")


def test_lab_colours_are_converted():
    LARGE.convert("LAB").save("a.tif")
    assert difference("a.tif") < 3


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "I;16"])
def test_what_is_transparent_is_white_whatever_hides_there(mode):
    Image.new(mode, (9, 9)).save("a.png", **({"transparency": 0} if mode in ("P", "I;16") else {}))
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


def test_relit_images_take_one_anothers_light_and_keep_their_pattern():
    pattern = (np.indices((32, 32, 3)).sum(axis=0) % 32 < 16)[:, :, [0, 0, 0]].astype("float32")
    images = np.stack([0.2 + 0.6 * pattern, 0.05 + 0.1 * pattern] * 50)
    relit = augmentation.relit(images, np.random.default_rng(0))
    black, contrast = relit.min(axis=(1, 2, 3)), np.ptp(relit, axis=(1, 2, 3))
    np.testing.assert_allclose(relit, black[:, None, None, None] + contrast[:, None, None, None] * pattern, atol=1e-6)
    lights = set(zip(np.round(100 * black), np.round(100 * contrast), strict=True))
    assert lights == {(20, 60), (5, 10), (20, 15)}  # A dark image gains half of its contrast at most.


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
