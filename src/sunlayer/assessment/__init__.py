"""What can be said of a result without the clean data."""
