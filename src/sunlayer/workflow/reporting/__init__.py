"""The notes of a result, and the data of its report."""
