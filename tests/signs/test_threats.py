"""Each threat to signs does what it says, and its attacks find a known answer."""

import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from scipy import ndimage

from capsnet_gtsrb import Affine, Shadow, SignCorruptions, Sticker
from capsnet_gtsrb.attacks.lasting_sticker import LastingSticker
from capsnet_gtsrb.threats.pixels import SIGN_RADIUS, pixel_places
from capsnet_gtsrb.threats.shadow import darkened
from pc_adv import Victim, run_attack
from pc_adv.attacks import GuidedPGD, GuidedSearch
from pc_adv.conformance import check_threat

IMAGES = np.random.default_rng(0).uniform(0.2, 0.8, (4, 32, 32, 3)).astype("float32")
GREY = np.full((1, 32, 32, 3), 0.5, "float32")


def two_classes(lead):
    return Victim(lambda images: tf.stack([0 * lead(images), lead(images)], axis=1), outputs="logits", bounds=(0, 1))


def corrupted(kind, level, image, threat=SignCorruptions()):  # noqa: B008
    return threat.corrupted(image, kind, level, np.random.default_rng(0))


def test_a_shadow_keeps_the_promises_of_a_threat():
    check_threat(Shadow(), IMAGES)


def test_the_affine_threat_shifts_by_a_sixteenth_and_turns_by_its_degrees():
    shifted, turned = Affine(15).apply(IMAGES[:2], np.array([[0, 15, 0, 0, 0], [15, 0, 0, 0, 0]], "float32"))
    np.testing.assert_allclose(shifted[:, 2:], IMAGES[0, :, :-2], atol=1e-5)
    np.testing.assert_allclose(turned, ndimage.rotate(IMAGES[1], 15, reshape=False, order=1, mode="nearest"), atol=1e-4)


@pytest.mark.parametrize(("pixels", "covered"), [(32, 8), (64, 16)])
def test_a_sticker_is_a_square_on_the_sign_in_the_models_range(pixels, covered):
    threat, clean = Sticker(bounds=(0.0, 255.0)), tf.zeros((50, pixels, pixels, 1))
    far = threat.project(clean, np.float32(9 * np.random.default_rng(0).normal(size=(50, 194)) + [0, 0, *[99] * 192]))
    changed = threat.apply(clean, far).numpy()[..., 0]
    assert np.all((changed == 255).sum(axis=(1, 2)) == covered**2)
    assert np.all(changed.any(axis=1).sum(axis=1) == covered)
    assert np.linalg.norm(pixel_places(pixels, pixels), axis=2)[changed.any(axis=0)].max() < SIGN_RADIUS + 0.01
    np.testing.assert_allclose(Sticker().apply(IMAGES, Sticker().start(tf.constant(IMAGES))), IMAGES, atol=1e-6)


@pytest.mark.parametrize("attack", [GuidedPGD(steps=10, guesses=32), GuidedSearch(queries=600)], ids=str)
@pytest.mark.parametrize(("top", "fooled"), [(19, True), (0, False)], ids=["on the sign", "beside it"])
def test_a_sticker_finds_the_place_and_the_colour_that_matter(attack, top, fooled):
    def lead(images):
        spot = images[:, top : top + 2, top : top + 2]
        return tf.reduce_mean(spot[..., 0] - spot[..., 1] + 0.3 * spot[..., 2], axis=(1, 2)) - 1.1

    assert run_attack(attack, two_classes(lead), Sticker(), GREY, np.array([0])).success == fooled


@pytest.mark.parametrize(("needed", "lasts"), [(0.7, True), (0.9, False)])
def test_a_lasting_sticker_must_work_in_other_light_too(needed, lasts):
    # A corner far from the sticker shows the light, whose change costs 0.15. The other views reach 0.55 or 0.85.
    def lead(images):
        return tf.reduce_mean(images[:, 15:17, 15:17, 0] - tf.abs(images[:, :2, :2, 1] - 0.5), (1, 2)) - needed

    attack, problem = LastingSticker(steps=10, guesses=16, restarts=2), (GREY, np.array([0]))
    assert run_attack(attack, two_classes(lead), Sticker(lasting=True), *problem).success == lasts
    assert Sticker().classify(two_classes(lead).predictions, np.float32(GREY * (2, 1, 1)), None) == 1


def test_a_shadow_scales_the_lightness_inside_its_triangle_on_the_sign():
    # White has a lightness of 100, and the grey of lightness 43 is 101.6 of 255.
    np.testing.assert_allclose(darkened(np.ones((1, 3)), 0.43), 101.6 / 255, atol=1e-3)
    np.testing.assert_allclose(darkened(IMAGES, 1.0), IMAGES, atol=1e-4)
    for corners in ([0, -1, 0, 1, 1, 0], [0, 1, 0, -1, 1, 0]):
        shaded = Shadow(bounds=(-1.0, 1.0)).apply(np.ones((1, 32, 32, 3)), 0.57 * np.array([[*corners, 1]]))[0]
        assert shaded[22, 16, 0] == pytest.approx(2 * 101.6 / 255 - 1, abs=2e-3)
        assert (shaded[:16] > 0.999).all()
        assert (shaded[30:] == 1).all()


@pytest.mark.parametrize(("level", "blur", "noise", "quality"), [(1, 0.4, 0.04, 80), (5, 1.0, 0.1, 40)])
def test_corruptions_have_the_levels_of_cifar_10_c(level, blur, noise, quality):
    dot = np.zeros((32, 32, 3), "float32")
    dot[16, 16] = 1
    blurred = corrupted("blur", level, dot)
    assert blurred[16, 17, 0] / blurred[16, 16, 0] == pytest.approx(np.exp(-0.5 / blur**2), abs=0.015)
    assert corrupted("noise", level, GREY[0]).std() == pytest.approx(noise, rel=0.05)
    Image.fromarray(np.uint8(np.rint(255 * IMAGES[0]))).save(content := io.BytesIO(), "JPEG", quality=quality)
    np.testing.assert_allclose(255 * corrupted("jpeg", level, IMAGES[0]), Image.open(content), atol=1e-3)
    density, foggy = {1: 0.2, 5: 1.5}[level], corrupted("fog", level, GREY[0])
    assert (foggy.min(), foggy.max()) == pytest.approx((0.25 / (0.5 + density), 0.5), abs=1 / 255)
    trail = corrupted("motion", level, dot)[..., 0]
    assert (trail.sum(), trail[:, 17:].sum()) == pytest.approx((1, 0), abs=0.02)


@pytest.mark.parametrize("kind", SignCorruptions.kinds)
def test_a_corruption_grows_with_its_level_whatever_the_range_and_order_of_colours(kind):
    mild, harsh = (np.abs(corrupted(kind, level, IMAGES[0]) - IMAGES[0]).mean() for level in (1, 5))
    assert 0 < mild < harsh
    other = corrupted(kind, 3, 255 * IMAGES[0][..., ::-1], SignCorruptions(bounds=(0.0, 255.0), bgr=True))
    assert np.abs(other[..., ::-1] / 255 - corrupted(kind, 3, IMAGES[0])).mean() < 1e-3
