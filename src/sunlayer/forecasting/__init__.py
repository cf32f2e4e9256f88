"""Learning curves: each method's MSE as a function of the training set size."""
