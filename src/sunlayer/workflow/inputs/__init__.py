"""Load the inputs of a job, and infer the layout of their axes."""
