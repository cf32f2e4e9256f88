"""Presentation of results: text for the command line and the report, and the HTML report.

Both are built from the fields that ``--json`` prints. The text formatting imports no numerics.
"""
