"""The time to project noisy images on a GAN's range, against batched Adam."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

import sunlayer as sl
from benchmarks.generative.models import (
    FASHION,
    MNIST,
    add_noise,
    fit_cached,
    format_goal,
    load_dataset,
    time_call,
)

# Tuned: a typical noise level, and a test set and learning rate grid that run in minutes.
SIGMA, IMAGE_COUNT, LEARNING_RATES = 1, 100, (0.01, 0.03, 0.1)


def generate_section() -> Iterator[str]:
    yield f"""## Projection

Every solver minimises |G(z) - y|² + (sigma² + misfit²) |z|² for the same \
{IMAGE_COUNT} images at
sigma {SIGMA}, with the GANs above. Adam runs on all problems and starts at once, at the best of
{len(LEARNING_RATES)} learning rates on 10 other images, and keeps the best start of each \
problem. The goal
is 10 times the usual recipe, at no higher objective.
The last row gives Adam our encoder and far fewer steps. Threads: {torch.get_num_threads()}.

| collection | solver | seconds | mean objective | problems as low as the recipe, to 1e-4 | \
times the recipe's speed |
|---|---|---|---|---|---|"""
    for name in (MNIST, FASHION):
        model, data = fit_cached(name, "gan", SIGMA)[0], load_dataset(name)
        generator = model.as_generator()
        noisy_validation, noisy = (
            torch.tensor(add_noise(x, SIGMA, 3)).to(generator.factor)
            for x in (data.validation[:10], data.test[:IMAGE_COUNT])
        )

        def tune_adam(steps, use_encoder, generator=generator, noisy_validation=noisy_validation):
            run = partial(run_adam, generator, steps=steps, use_encoder=use_encoder)
            rate = min(LEARNING_RATES, key=lambda rate: run(noisy_validation, rate=rate).mean())
            return partial(run, rate=rate)

        solvers = {
            "the usual recipe: Adam, 1000 steps from 3 random starts": tune_adam(1000, False),
            "`sl.invert`: the encoder's start and 8 more": partial(run_invert, generator),
            "`sl.invert`, `restarts=1`, as the `gan` method": partial(
                run_invert, generator, restarts=1
            ),
            "`sl.invert`, `restarts=0`": partial(run_invert, generator, restarts=0),
            "Adam, 50 steps from the encoder's start": tune_adam(50, True),
        }
        run_invert(generator, noisy_validation)  # warms up, as the tuning did for Adam
        results = {label: time_call(solve, noisy) for label, solve in solvers.items()}
        baseline, baseline_seconds = next(iter(results.values()))
        for index, (label, (values, seconds)) in enumerate(results.items()):
            met = baseline_seconds >= 10 * seconds and values.mean() <= baseline.mean()
            goal = f", {format_goal(met)}" if index == 1 else ""
            yield (
                f"| {name} | {label} | {seconds:.3g} | {values.mean():.3f} | "
                f"{np.mean(values <= baseline * (1 + 1e-4)):.0%} | "
                f"{baseline_seconds / seconds:.0f}{goal} |"
            )
    yield ""


def compute_objective(generator, latents, noisy):
    penalty = (SIGMA**2 + generator.reconstruction_rmse**2) * latents.square().sum(1)
    return (generator(latents) - noisy).flatten(1).square().sum(1) + penalty


def run_invert(generator, noisy, **options) -> np.ndarray:
    latents = sl.invert(generator, noisy, sigma=SIGMA, **options).latent
    return compute_objective(generator, latents, noisy).double().numpy(force=True)


def run_adam(generator, noisy, *, steps: int, use_encoder: bool, rate: float) -> np.ndarray:
    targets = noisy if use_encoder else noisy.repeat(3, 1, 1)
    random_starts = torch.randn(
        len(targets), generator.latent_dim, generator=torch.Generator().manual_seed(0)
    )
    latents = (
        (generator.encode(noisy) if use_encoder else random_starts.to(noisy))
        .contiguous()
        .requires_grad_()
    )
    optimizer = torch.optim.Adam([latents], rate, fused=True)
    for _ in range(steps):
        optimizer.zero_grad()
        compute_objective(generator, latents, targets).sum().backward()
        optimizer.step()
    values = compute_objective(generator, latents, targets).view(-1, len(noisy))
    return values.amin(0).double().numpy(force=True)
