"""Detector defects, which the prefilter removes: stripes, hot pixels and cosmic rays."""
