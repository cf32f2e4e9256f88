import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import ndimage
from skimage.measure import block_reduce
from skimage.transform import radon

import sunlayer as sl
from sunlayer.datasets import shepp_logan
from sunlayer.inversion import operators as op

RNG = np.random.default_rng(0)
SHAPE = (9, 14)
X = RNG.normal(size=(3, *SHAPE))
KNOWN, KERNEL = RNG.random(SHAPE) < 0.6, RNG.normal(size=(4, 3))
LINEAR_OPERATORS = {
    "sensing": op.CompressedSensing(SHAPE, 40),
    "inpainting": op.Inpainting(KNOWN),
    "downsampling": op.Downsampling(SHAPE, (2, 3)),
    "blur": op.Blur(SHAPE, KERNEL),
    "tomography": op.Tomography(SHAPE, 7),
}
OPERATORS = {
    **LINEAR_OPERATORS,
    "phase": op.PhaseRetrieval(op.CompressedSensing(SHAPE, 80)),
    "fourier": op.FourierMagnitude(SHAPE),
}


@pytest.mark.parametrize("name", LINEAR_OPERATORS)
def test_adjoint_is_transpose(name):
    operator = LINEAR_OPERATORS[name]
    matrix = operator(np.eye(X[0].size).reshape(-1, *SHAPE)).reshape(X[0].size, -1)
    y = np.random.default_rng(1).normal(size=(3, *operator.measurement_shape))
    assert_allclose(operator.adjoint(y).reshape(3, -1), y.reshape(3, -1) @ matrix.T, atol=1e-12)
    assert np.vdot(operator(X), y) == pytest.approx(np.vdot(X, operator.adjoint(y)))


@pytest.mark.parametrize("name", LINEAR_OPERATORS)
def test_adjoint_works_in_inference_mode(name):
    operator = LINEAR_OPERATORS[name]
    with torch.inference_mode():
        result = operator.adjoint(operator(torch.tensor(X)))
    assert_allclose(result, operator.adjoint(operator(X)))


def test_operators_built_in_inference_mode_can_be_inverted():
    layer, x = sl.DenseLayer.random(40, n=3, activation="elu"), np.eye(4)
    with torch.inference_mode():
        operators = (
            op.Inpainting(np.arange(40) % 2),
            op.CompressedSensing(40, 20),
            op.Blur(40, [1, 2]),
        )
    for operator in operators:
        assert_allclose(sl.invert(layer, operator(layer(x)), operator).latent, x, atol=1e-7)


@pytest.mark.parametrize("name", OPERATORS)
def test_empty_batch_returns_empty_measurements(name):
    assert OPERATORS[name](X[:0]).shape == (0, *OPERATORS[name].measurement_shape)


@pytest.mark.parametrize("name", OPERATORS)
def test_tensor_dtype_is_preserved(name):
    measured = OPERATORS[name](torch.tensor(X, dtype=torch.float32))
    assert measured.dtype == torch.float32
    assert_allclose(measured, OPERATORS[name](X), atol=1e-5)


@pytest.mark.parametrize("name", OPERATORS)
def test_noiseless_measurements_recover_signal(name):
    layer = sl.DenseLayer.random(X[0].size, n=3, activation="elu", gain=2)
    signals = layer(sl.sphere.random_points(6, 3, seed=2)).reshape(-1, *SHAPE)
    options = {"latent_dim": 4, "domain": "sphere", "candidates": 64, "method": "bfgs"}
    result = sl.invert(
        lambda x: layer(x).view(-1, *SHAPE), OPERATORS[name](signals), OPERATORS[name], **options
    )
    assert_allclose(result.signal, signals, atol=1e-5)


def test_operators_match_reference_libraries():
    blurred = [ndimage.convolve(x, KERNEL, mode="constant") for x in X]
    assert_allclose(LINEAR_OPERATORS["blur"](X), blurred, atol=1e-12)
    smooth = ndimage.gaussian_filter(X, (0, 0, 1.5), mode="constant")
    assert_allclose(op.Blur.gaussian(SHAPE, (0, 1.5))(X), smooth, atol=1e-12)
    assert_allclose(
        LINEAR_OPERATORS["downsampling"](X), block_reduce(X, (1, 2, 3), np.nanmean, np.nan)
    )
    assert_allclose(LINEAR_OPERATORS["inpainting"](np.where(KNOWN, X, np.nan)), X[:, KNOWN])
    assert_allclose(OPERATORS["fourier"](X), np.abs(np.fft.fft2(X, (18, 28), norm="ortho")))
    assert_allclose(
        OPERATORS["phase"](X), np.abs(X.reshape(3, -1) @ OPERATORS["phase"].operator.matrix.T)
    )


def test_projections_conserve_mass_and_match_scikit_image():
    image, angles = ndimage.gaussian_filter(np.roll(shepp_logan(65), 2, 1), 1), [0, 30, 45, 90, 170]
    actual = op.Tomography(image.shape, angles)(image[None])[0]
    assert_allclose(actual.sum(axis=1), image.sum())
    assert_allclose(actual[0, 14:-14], image.sum(axis=0), atol=1e-12)
    expected = radon(image, angles, circle=False).T
    assert_allclose(actual[:, :-1], expected, atol=0.015 * actual.max())


def test_diagonal_projection_of_square_is_triangular():
    projection = op.Tomography((10, 10), [45])(np.ones((1, 10, 10)))[0, 0]
    centers = np.arange(16) - 7.5
    assert_allclose(projection[1:-1], 10 * 2**0.5 - 2 * np.abs(centers[1:-1]))


@pytest.mark.parametrize("operator", [*OPERATORS.values(), np.ones((5, 126))])
def test_shape_mismatch_error_names_both_shapes(operator):
    layer = torch.nn.Sequential(torch.nn.Linear(3, 20), torch.nn.Unflatten(1, (4, 5)))
    with pytest.raises(sl.InputError, match=r"(\(9, 14\)|\(5, 126\)).*\(4, 5\)"):
        sl.invert(layer, np.ones((2, 5)), operator, latent_dim=3, domain="sphere")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: op.CompressedSensing(SHAPE, 0), "count"),
        (lambda: op.CompressedSensing((1000, 1000), 1000), "limit"),
        (lambda: op.Inpainting(X[0]), "mask"),
        (lambda: op.Inpainting(KNOWN & False), "at least one"),
        (lambda: op.Downsampling(SHAPE, 1.5), "factor"),
        (lambda: op.Downsampling(SHAPE, (2, 2, 2)), "factor.*one per axis"),
        (lambda: op.Blur(SHAPE, [1, 2]), r"\(2,\).*\(9, 14\)"),
        (lambda: op.Blur.gaussian(SHAPE, -1), "width"),
        (lambda: op.Tomography(9, 4), "images"),
        (lambda: op.Tomography((2000, 2000), 180), "limit"),
        (lambda: op.PhaseRetrieval(X), "must be an Operator; got ndarray"),
        (lambda: LINEAR_OPERATORS["blur"](X[0]), "first axis"),
        (lambda: LINEAR_OPERATORS["sensing"].adjoint(X), r"\(40,\).*\(9, 14\)"),
    ],
)
def test_invalid_input_raises(build, message):
    with pytest.raises(sl.InputError, match=message):
        build()
