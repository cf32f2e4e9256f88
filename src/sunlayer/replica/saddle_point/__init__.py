"""The replica-symmetric saddle-point equations."""
