"""Stages for low counts, whose signal shows only in averages over hundreds of elements."""
