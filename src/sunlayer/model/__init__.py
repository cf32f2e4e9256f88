"""The fitted model, its fitting, its check and its file format."""
