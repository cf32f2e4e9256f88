"""Axis layouts, boxes and validation of arrays."""
