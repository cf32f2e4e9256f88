import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

import sunlayer as sl
from sunlayer.inversion import denoise_by_layers
from sunlayer.sphere import Layer, Stack, TemplateClassifier, random_points

QUADRATIC = "poly:0,1,0.5"


def test_three_quadratic_layers_match_reference_kernel():
    stack = Stack([QUADRATIC] * 3, 2)
    result = stack.certify()
    assert [layer.output_dim for layer in stack.layers] == [9, 54, 1539]
    assert_allclose(stack.kernel([-1, 0]), [-0.6307732375, 0.0656791318], atol=1e-10)
    assert_allclose(stack.kernel_derivative([-1, 1]), [0.5925300596, 1.0703745512], atol=1e-10)
    assert_allclose(result.tau, 0.5925300596, atol=1e-10)
    assert stack.product_bound() == pytest.approx(0.5737875275, abs=1e-10)
    assert result.verdict == "guaranteed"


@pytest.mark.parametrize(
    "stack",
    [
        Stack([QUADRATIC] * 3, 2),
        Stack([Layer("tanh", 1, 2).truncated(3), "poly:1,-1,2"], 1, gain=[2, 0.5]),
        Stack(["poly:0,0,1", QUADRATIC], 3),
    ],
)
def test_feature_inner_products_match_certified_kernel(stack):
    x = random_points(6, stack.n)
    assert_allclose(stack(x) @ stack(x).T, stack.kernel(x @ x.T), atol=1e-13)
    t = np.linspace(-1, 1, 200_001)
    assert_allclose(stack.certify().minimum, np.min(np.diff(stack.kernel(t)) / 1e-5), atol=1e-4)


def test_single_layer_stack_matches_certify():
    single = sl.certify("poly:1,1,0.2,0.7", 4, 2)
    stacked = Stack(["poly:1,1,0.2,0.7"], 4, 2).certify()
    assert_allclose(stacked.tau, single.tau[0] / single.power, rtol=1e-10)
    assert stacked.scale_free_accuracy == pytest.approx(single.scale_free_accuracy)


def test_oversized_stack_is_certified_but_not_evaluated():
    stack = Stack([QUADRATIC] * 10, 50)
    result = stack.certify()
    assert result.verdict == "guaranteed"
    assert stack.product_bound() <= result.tau[0]
    assert (stack.kernel(-1 + 1e-6) - stack.kernel(-1)) / 1e-6 == pytest.approx(result.tau[0], 1e-6)
    for call in (stack, lambda x: sl.invert(stack, x), lambda x: denoise_by_layers(stack, x)):
        with pytest.raises(sl.InputError, match="too large to build"):
            call(random_points(1, 50))


@pytest.mark.parametrize("first", [QUADRATIC, "poly:1,-1,0.5"])
def test_denoising_by_layers_is_exact_without_noise(first):
    stack, x = Stack([first, QUADRATIC], 2), random_points(20, 2)
    assert_allclose(denoise_by_layers(stack, stack(x), refine=False).latent, x, atol=1e-12)


def test_denoising_by_layers_has_the_predicted_error(add_noise):
    stack, x = Stack([QUADRATIC] * 2, 2), random_points(400, 2)
    y = add_noise(stack(x), 0.02)
    layered, joint = (denoise_by_layers(stack, y, refine=refine) for refine in (False, True))
    predicted = 0.02 * np.sqrt(2 / stack.kernel_derivative(1))
    bound = 4 * np.linalg.norm(y - stack(x), axis=1) / np.sqrt(stack.product_bound())
    for result in (layered, joint):
        errors = np.linalg.norm(result.latent - x, axis=1)
        assert np.sqrt(np.mean(errors**2)) == pytest.approx(predicted, rel=0.08)
        assert (errors < bound).all()
        assert_allclose(result.objective, np.square(stack(result.latent) - y).sum(axis=1))
    assert (joint.objective <= layered.objective).all()
    assert joint.objective.sum() < layered.objective.sum()


def test_templates_match_ridge_regression():
    stack, x = Stack([QUADRATIC] * 2, 2), random_points(500, 2)
    labels = np.where(x[:, 0] * x[:, 1] > 0, "even", "odd")  # no plane separates these
    fitted = TemplateClassifier(stack, 1e-3).fit(x[:300], labels[:300])
    ridge = Ridge(1e-3, fit_intercept=False).fit(
        stack(x[:300]), labels[:300, None] == ["even", "odd"]
    )
    assert_allclose(fitted.templates(), ridge.coef_, atol=1e-7)
    assert_allclose(fitted.decision_function(x), ridge.predict(stack(x)), atol=1e-7)
    assert np.mean(fitted.predict(x[300:]) == labels[300:]) > 0.93
    deep = TemplateClassifier(Stack([QUADRATIC] * 8, 2)).fit(x[:300], labels[:300])
    assert np.mean(deep.predict(x[300:]) == labels[300:]) > 0.93


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Stack("id", 2), "list"),
        (lambda: Stack(["elu"], 2), "truncated"),
        (lambda: Stack(["id"], 2, gain=[1, 2]), "one for each layer"),
        (lambda: Stack([QUADRATIC] * 40, 2), "fewer layers"),
        (lambda: TemplateClassifier(Stack(["id"], 1)).fit([[1, 1]], [0]), "unit vectors"),
        (lambda: TemplateClassifier(Stack(["id"], 1)).fit([[1, 0]], [0, 1]), "one label"),
        (lambda: TemplateClassifier(Stack(["id"], 1)).predict([[1, 0]]), "Call fit"),
        (lambda: TemplateClassifier("id").fit([[1, 0]], [0]), "must be a Stack"),
        (lambda: denoise_by_layers(sl.DenseLayer([[1, 0]], "id"), [1]), "must be a Stack"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(sl.InputError, match=message):
        call()
