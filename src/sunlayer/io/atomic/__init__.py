"""Atomic publication of outputs, and the checks that precede it."""
