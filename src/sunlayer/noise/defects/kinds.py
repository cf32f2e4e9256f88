"""The values of the `noise` option that the prefilter implements."""

STRIPES, HEAVY_TAILED = "stripes", "heavy-tailed"
DEFECT_KINDS = (HEAVY_TAILED, STRIPES)


def split_defect_kinds(noise: str) -> tuple[str, frozenset[str]]:
    """Split a value of the `noise` option into that of the remaining noise, and its defect kinds.

    >>> split_defect_kinds("stripes+correlated")
    ('correlated', frozenset({'stripes'}))
    """
    names = noise.split("+")
    remainder = "+".join(name for name in names if name not in DEFECT_KINDS)
    return remainder or "white", frozenset(names).intersection(DEFECT_KINDS)
