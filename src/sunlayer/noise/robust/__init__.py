"""Noise statistics, prefilters and checks that assume only that the noise is independent."""
