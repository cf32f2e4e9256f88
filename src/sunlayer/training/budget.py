"""The compute budget of a fit. It counts elements, never seconds, so fits are reproducible."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class ComputeBudget:
    """The limits on the work and the memory of one fit."""

    training_elements: int  # maximum training elements; a larger input is subsampled
    mixture_samples: int  # maximum samples in the fit of a mixture, reflections included
    basis_elements: int  # maximum elements in a basis of principal components
    validation_elements: int  # validation elements on which candidates are compared
    folds: int
    restarts: int  # maximum number of mixtures that are averaged
    network_elements: int  # elements that pass through the network in training
    network_epochs: int  # maximum passes over the data
    float32_fraction: float = 1.0  # of network_elements, on hardware without bfloat16
    passes: int = 1  # of NL-Ridge, after the first
    fast_inference: bool = False  # whether to omit what makes a whole-sample model slow to apply

    def reduce_memory_budget(self) -> "ComputeBudget":
        """Halve the memory limits, down to those of the `quick` preset."""
        minimum = EFFORTS["quick"]
        training_elements = max(minimum.training_elements, self.training_elements // 2)
        basis_elements = max(minimum.basis_elements, self.basis_elements // 2)
        return replace(self, training_elements=training_elements, basis_elements=basis_elements)


# Tuned: each preset trades time and memory against MSE. docs/choosing.md lists the run times.
EFFORTS = {
    "quick": ComputeBudget(
        2**24, 16_000, 2**22, 2**20, 5, 4, 10**7, 8, float32_fraction=0.25, fast_inference=True
    ),
    "standard": ComputeBudget(2**26, 40_000, 2**23, 2**21, 10, 8, 220_000_000, 150, passes=6),
    "thorough": ComputeBudget(2**28, 160_000, 2**24, 2**23, 20, 32, 2_200_000_000, 600, passes=12),
}
