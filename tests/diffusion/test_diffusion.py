"""Samplers against a Gaussian, whose best denoiser has a closed form."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ecdm_jax.backbone.conditioning import Conditioning
from ecdm_jax.backbone.model import Backbone
from ecdm_jax.diffusion import null_text
from ecdm_jax.diffusion.denoiser import Diffusion
from ecdm_jax.diffusion.editing import edit, inpaint, steered_noise
from ecdm_jax.diffusion.sampling import draw_noise, example_keys, invert, sample
from ecdm_jax.diffusion.schedule import Schedule
from ecdm_jax.tasks.editing.editor import carry_detail
from ecdm_jax.tasks.editing.windows import by_squares
from ecdm_jax.tasks.impute import RECONSTRUCTION_WEIGHT
from ecdm_jax.tasks.intervene import attempts

SCHEDULE = Schedule.from_config({"beta_schedule": "linear", "set_alpha_to_one": True})
KEYS, SHAPE = example_keys(0, jnp.arange(64)), (4, 4, 4)
TOP = jnp.zeros((1, 4, 4, 1)).at[:, :2].set(1)


def gaussian(mean, spread=0.5):
    def denoise(latents, timestep):
        alpha = SCHEDULE.alpha(timestep)
        return jnp.sqrt(1 - alpha) * (latents - jnp.sqrt(alpha) * mean) / (alpha * spread**2 + 1 - alpha)

    return denoise


@pytest.mark.parametrize("eta", [0.0, 0.5, 1.0])
def test_samples_have_the_distribution_of_the_data(eta):
    drawn = sample(gaussian(2.0), SCHEDULE, draw_noise(KEYS, SHAPE), SCHEDULE.timesteps(250), eta, KEYS)
    assert (drawn.mean(), drawn.std()) == pytest.approx((2.0, 0.5), abs=0.03)


def test_twenty_second_order_steps_are_nearer_the_limit_than_fifty_of_ddim():
    noise, paths = draw_noise(KEYS, SHAPE), {n: SCHEDULE.timesteps(n, dense_at_end=n == 20) for n in (20, 50)}
    limit = sample(gaussian(2.0, 1.5), SCHEDULE, noise, SCHEDULE.timesteps(999))
    second, first = (sample(gaussian(2.0, 1.5), SCHEDULE, noise, paths[n], second_order=n == 20) for n in paths)
    assert np.abs(second - limit).mean() < np.abs(first - limit).mean()


def test_a_step_up_undoes_a_step_down():
    latents, noise = draw_noise(KEYS, SHAPE), draw_noise(KEYS, SHAPE, 1)
    np.testing.assert_allclose(
        SCHEDULE.step(SCHEDULE.step(latents, noise, 600, 200), noise, 200, 600), latents, atol=1e-5
    )


def test_sampling_retraces_a_refined_inversion():
    clean, path = 2 + draw_noise(KEYS, SHAPE, 1) / 2, SCHEDULE.timesteps(25)

    def miss(refinements):
        start = invert(gaussian(2.0), SCHEDULE, clean, path, refinements)[0]
        return np.abs(sample(gaussian(2.0), SCHEDULE, start, path) - clean).max()

    assert miss(20) < 1e-3 < miss(0) < 0.5


def test_an_example_has_the_same_noise_in_any_batch():
    np.testing.assert_array_equal(draw_noise(example_keys(0, jnp.array([5])), SHAPE)[0], draw_noise(KEYS, SHAPE)[5])


def test_an_edit_moves_the_image_by_the_change_of_condition_and_only_in_its_region():
    clean, path = draw_noise(KEYS, SHAPE, 99) / 2, SCHEDULE.timesteps(20)
    np.testing.assert_allclose(edit(gaussian(0), gaussian(0), SCHEDULE, clean, path, KEYS, TOP), clean, atol=1e-5)
    shift = edit(gaussian(0), gaussian(1), SCHEDULE, clean, path, KEYS, TOP) - clean
    np.testing.assert_allclose(shift, jnp.broadcast_to(TOP, shift.shape), atol=0.01)


def filled_by(denoise, known, steps, region, weight):
    steered = jax.jit(lambda *noisy: steered_noise(denoise, SCHEDULE, known, region, weight, *noisy))
    return inpaint(steered, SCHEDULE, known, SCHEDULE.timesteps(steps), KEYS[: len(known)], region)


@pytest.mark.parametrize("shape", [(4, 4), (4, 6), (11, 4)])
def test_a_denoiser_sees_only_squares_and_they_cover_the_image(shape):
    latents, shapes = draw_noise(KEYS[:2], (*shape, 3)), set()

    def predict(square, timestep, shift):
        shapes.add(square.shape)
        return square + shift

    shift = np.random.default_rng(0).normal(size=(1, *shape, 1)).astype("f4")
    noise = by_squares(predict, np.array([0.0, 0.7]), shift)(latents, jnp.array(5))
    np.testing.assert_allclose(noise, latents + shift, atol=1e-5)
    assert shapes == {(2, 4, 4, 3)}


def test_inpainting_keeps_what_is_known_and_samples_the_rest():
    known = jnp.full((64, *SHAPE), 1.5)
    filled = filled_by(gaussian(2.0), known, 250, TOP, 1.0)
    np.testing.assert_array_equal(filled[:, 2:], known[:, 2:])
    assert (filled[:, :2].mean(), filled[:, :2].std()) == pytest.approx((2.0, 0.5), abs=0.04)


def one_colour(latents, timestep, spread=0.3):
    """The best denoiser for images of one standard normal colour, with some texture."""
    alpha, cells = SCHEDULE.alpha(timestep), latents.shape[1] * latents.shape[2]
    colour, texture = latents.mean((1, 2), keepdims=True), alpha * spread**2 + 1 - alpha
    return jnp.sqrt(1 - alpha) * ((latents - colour) / texture + colour / (texture + alpha * cells))


@pytest.mark.parametrize("side", [8, 128])
def test_inpainting_continues_the_visible_colour_at_any_size(side):
    known = 1.5 + 0.3 * draw_noise(KEYS[:8], (side, side, 4), 7)
    top = jnp.zeros((1, side, side, 1)).at[:, : side // 2].set(1)

    def colour_error(weight):
        filled = filled_by(one_colour, known, 20, top, weight)
        return np.sqrt(((filled[:, : side // 2].mean((1, 2)) - 1.5) ** 2).mean())

    assert colour_error(RECONSTRUCTION_WEIGHT) < 0.5 * colour_error(0)


def test_an_edit_under_each_guidance_scale_is_as_large_at_any_size():
    def shifts(side):
        clean, path = draw_noise(KEYS[:2], (side, side, 4), 99) / 2, SCHEDULE.timesteps(20)
        edits = (
            edit(gaussian(0), gaussian(x), SCHEDULE, clean, path, KEYS[:2], jnp.ones((1, side, side, 1)))
            for x in scales
        )
        return [(each - clean).mean() for each in edits]

    scales = [attempt.guidance for attempt in attempts(3.0)]
    assert scales == [1.5, 3, 5, 9]
    assert attempts(7.5)[1].guidance == 7.5
    np.testing.assert_allclose(shifts(8), shifts(128), rtol=1e-3)


@pytest.mark.parametrize(("cells", "stride"), [(8, 8), (128, 8), (8, 32)])
def test_detail_is_kept_from_one_cell_beyond_an_edit_at_any_size(cells, stride):
    original = np.random.default_rng(0).normal(0, 0.05, (cells * stride, cells * stride, 3)).astype("f4")
    old, new = np.zeros((2, *original.shape), "f4")
    new[: 2 * stride] = 0.5
    kept = ((carry_detail(original, old, new, stride) - new) * original).sum((1, 2)) / (original**2).sum((1, 2))
    assert kept[: 2 * stride + stride // 16].max() < 0.01 < 0.99 < kept[3 * stride :].min()


def test_null_text_brings_guided_sampling_back_to_the_pivots(toy_backbone):
    backbone = Backbone(str(toy_backbone))
    diffusion, contexts = Diffusion.of(backbone), jnp.asarray(backbone.embed(["a bird", ""]))
    path, clean = diffusion.schedule.timesteps(5), draw_noise(KEYS[:2], (6, 6, 3))
    pivots = invert(diffusion.conditioned(Conditioning(contexts[:1])), diffusion.schedule, clean, path, refinements=5)
    prompt, empty = Conditioning(contexts[:1]), Conditioning(contexts[1:])
    replay = jax.jit(null_text.replay, static_argnums=6)
    plain, tuned = (replay(diffusion, pivots, path, prompt, empty, 7.5, n)[-1] - clean for n in (0, 30))
    assert (tuned**2).mean() < 0.5 * (plain**2).mean()
