"""Priors over patches, for samples that are few and large. They apply to any size."""
