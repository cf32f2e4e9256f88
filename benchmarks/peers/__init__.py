"""Third-party denoisers, each given its best settings. Nothing here imports sunlayer."""
