"""The benchmark of certificates and inversion."""
