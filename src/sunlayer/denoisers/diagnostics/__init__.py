"""Error estimates that are computed during a fit."""
