"""Random-matrix formulas against filters that are fitted to samples."""

import numpy as np
import pytest

from sunlayer.mixture.population import PopulationSpectrum

SPECTRA = {
    "white": np.ones(300),
    "power law": 30 / np.arange(1, 301) ** 1.2,
    "spikes": np.append([60, 20, 20, 8], np.full(296, 0.2)),
    "low rank": np.append(np.linspace(9, 1, 12), np.zeros(288)),
}
SIGMA = 0.7


def draw_samples(variances, count, seed):
    return np.random.default_rng(seed).normal(size=(count, len(variances))) * variances**0.5


def simulate_errors(variances, count):
    """Return the exact errors of the Wiener filter and of the projection, averaged over draws."""
    errors = []
    for seed in range(4):
        rows = draw_samples(variances, count, seed)
        values, axes = np.linalg.eigh(np.cov(rows.T))
        signal = variances @ axes**2 + (rows.mean(0) @ axes) ** 2
        gains = values / (values + SIGMA**2)
        errors.append([(1 - g) ** 2 @ signal + SIGMA**2 * g @ g for g in (gains, gains.round())])
    return np.mean(errors, 0)


def predict_errors(population, count):
    return population.predict_wiener_error(count, SIGMA), population.predict_projection_error(
        count, SIGMA
    )


@pytest.mark.parametrize("count", [100, 300, 1500])
@pytest.mark.parametrize("name", SPECTRA)
def test_errors_for_a_known_spectrum(name, count):
    population = PopulationSpectrum(SPECTRA[name], np.ones(300, int))
    assert predict_errors(population, count) == pytest.approx(
        simulate_errors(SPECTRA[name], count), rel=0.02
    )


@pytest.mark.parametrize("name", SPECTRA)
def test_underdetermined_pilot_predicts_errors_at_ten_times_its_size(name):
    population = PopulationSpectrum.from_samples(draw_samples(SPECTRA[name], 150, seed=9))
    assert predict_errors(population, 1500) == pytest.approx(
        simulate_errors(SPECTRA[name], 1500), rel=0.04
    )
    assert len(population.eigenvalues) == 300


def test_white_spectrum_is_recovered_despite_sampling_noise():
    rows = draw_samples(SPECTRA["white"], 150, seed=9)
    assert np.linalg.eigvalsh(np.cov(rows.T))[-1] > 5
    assert PopulationSpectrum.from_samples(rows).eigenvalues[[5, -5]] == pytest.approx(1, abs=0.35)
