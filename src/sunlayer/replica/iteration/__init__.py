"""Find the fixed points of the saddle-point equations."""
