"""What must hold for any data, any method and any way of storing either."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sunlayer as sl
from sunlayer.model import model, outliers
from sunlayer.training import stage

SIGMA = 0.5
SEEDED = settings(derandomize=True, max_examples=20, deadline=None, database=None)
METHODS = st.sampled_from(["rescale", "pca", "linear", "mixture", "auto"])
SHAPES = st.sampled_from([(40,), (9, 11), (4, 5, 6)])
KINDS = st.sampled_from(["noisy", "clean"])


def compute_relative_rmse(a, b):
    return np.sqrt(np.mean(np.square(a - b))) / SIGMA


@pytest.fixture(scope="module")
def collection(peaks, add_noise):
    @cache
    def make(shape):
        clean = peaks(100, shape)
        noisy = add_noise(clean, SIGMA)
        noisy[3].flat[5] += 12 * SIGMA  # so that protection takes part
        return {"clean": clean, "noisy": noisy}

    return make


@pytest.fixture(scope="module")
def fitted(collection):
    @cache
    def fit(method, shape, kind):
        denoiser = sl.Denoiser(SIGMA, fit_on=kind, method=method, effort="quick")
        denoiser.fit(collection(shape)[kind])
        return denoiser, denoiser.transform(collection(shape)["noisy"])

    return fit


@SEEDED
@given(METHODS, SHAPES, KINDS, st.floats(-9, 9), st.floats(-1e4, 1e4))
def test_result_is_affine_equivariant(collection, fitted, method, shape, kind, exponent, offset):
    a = 10**exponent
    transformed = {name: a * (samples + offset) for name, samples in collection(shape).items()}
    denoiser = sl.Denoiser(a * SIGMA, fit_on=kind, method=method, effort="quick").fit(
        transformed[kind]
    )
    restored = denoiser.transform(transformed["noisy"]) / a - offset
    assert compute_relative_rmse(restored, fitted(method, shape, kind)[1]) < 0.01


@SEEDED
@given(METHODS, SHAPES, KINDS, st.lists(st.integers(2**7, 2**13), min_size=3, max_size=3))
def test_result_is_independent_of_the_block_size(collection, fitted, method, shape, kind, sizes):
    denoiser, expected = fitted(method, shape, kind)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model, "_MAX_TILE_ELEMENTS", sizes[0])
        patch.setattr(stage, "_BLOCK_ELEMENTS", sizes[1])
        patch.setattr(outliers, "_BLOCK_ELEMENTS", sizes[2])
        actual = denoiser.transform(collection(shape)["noisy"])
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@SEEDED
@given(METHODS, SHAPES, st.sampled_from("<>"), st.data())
def test_result_is_independent_of_the_memory_layout(collection, fitted, method, shape, order, data):
    noisy = collection(shape)["noisy"]
    axes = data.draw(st.permutations(range(noisy.ndim)))
    steps = [data.draw(st.sampled_from([1, 2, -1])) for _ in axes]
    storage = np.zeros([2 * noisy.shape[axis] for axis in axes], f"{order}f8")
    view = storage.transpose(np.argsort(axes))[*(slice(None, None, step) for step in steps)]
    view = view[*map(slice, noisy.shape)]
    view[...] = noisy
    view.flags.writeable = False
    actual = sl.Denoiser(SIGMA, method=method, effort="quick").fit_transform(view)
    assert compute_relative_rmse(actual, fitted(method, shape, "noisy")[1]) < 0.01


@SEEDED
@given(METHODS, SHAPES, KINDS)
def test_model_round_trips_through_a_file(
    collection, fitted, tmp_path_factory, method, shape, kind
):
    denoiser, expected = fitted(method, shape, kind)
    path = tmp_path_factory.mktemp("saved") / "model"
    denoiser.save(path)
    loaded = sl.load(path)
    assert loaded.get_params() == denoiser.get_params()
    assert sl.inspect(loaded) == sl.inspect(denoiser)
    np.testing.assert_allclose(loaded.transform(collection(shape)["noisy"]), expected, atol=1e-5)
