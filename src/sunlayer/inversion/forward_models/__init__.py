"""Maps from latent variables to measurements, with their derivatives."""
