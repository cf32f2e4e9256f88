"""How the values of an image map to displayed colours: colour space, orientation and palette."""

from dataclasses import dataclass

import numpy as np

from sunlayer.arrays.layout import Array

# Cited: the luma weights of ITU-R BT.601.
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])
# Tuned: coloured pixels per grey foreground pixel; separates an overlay from a colour image.
_MAX_ANNOTATION_RATIO = 0.1


@dataclass(frozen=True, eq=False)
class Palette:
    """The 8-bit RGB `colors` of a grey palette image with an annotation, and its `indices`."""

    colors: Array
    indices: Array

    def quantize(self, grey: Array) -> Array:
        """Return the index of the nearest grey for each value, and the annotation's own indices."""
        is_grey = np.ptp(self.colors, axis=1) == 0
        distances = np.where(is_grey, np.abs(np.arange(256)[:, None] - self.colors[:, 0]), np.inf)
        nearest = distances.argmin(axis=1)[grey]
        return np.where(is_grey[self.indices], nearest, self.indices).astype(np.uint8)


@dataclass(frozen=True)
class Appearance:
    """The interpretation of an image's values, where that is not upright grey, RGB or RGBA."""

    color_space: str = ""
    is_inverted: bool = False  # whether 0 is white
    orientation: int = 1  # the value of the TIFF and Exif tag
    palette: Palette | None = None

    def list_names(self, include_palette: bool = True) -> list[str]:
        """Return the names of the non-default properties, for a note."""
        is_set = {
            f"the colour space {self.color_space}": bool(self.color_space),
            "the inverted grey scale": self.is_inverted,
            "the orientation": self.orientation != 1,
            "the annotation's colours": include_palette and self.palette is not None,
        }
        return list(filter(is_set.get, is_set))


def apply_orientation(image: Array, orientation: int) -> Array:
    """Return an image of shape (rows, columns, ...) upright, given its orientation tag."""
    if orientation in (5, 6, 7, 8):
        image = image.swapaxes(0, 1)
    flip_axes = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}
    return np.flip(image, flip_axes.get(orientation, ()))


def find_annotation(rgb: Array) -> Array | None:
    """Return the mask of coloured pixels if `rgb` (..., 3) is an annotated grey image, or None."""
    is_colored = (rgb[..., 0] != rgb[..., 1]) | (rgb[..., 0] != rgb[..., 2])
    counts = np.unique(rgb[..., 0][~is_colored], return_counts=True)[1]
    foreground_count = counts.sum() - counts.max(initial=0)
    return is_colored if is_colored.sum() <= _MAX_ANNOTATION_RATIO * foreground_count else None


def expand_palette(indices: Array, colors: Array) -> tuple[Array, Palette | None]:
    """Return an image's RGB values, or its luma if it is grey, with the palette if annotated."""
    rgb = colors[indices]
    annotation = find_annotation(rgb)
    if annotation is None:
        return rgb, None
    luma = np.rint(colors @ _LUMA_WEIGHTS).astype(np.uint8)[indices]
    return luma, Palette(colors, indices) if annotation.any() else None


def build_annotation_mask(image: Array, palette: Palette | None) -> Array | None:
    """Return the annotation mask of a grey image that is stored as RGB or with a palette."""
    if palette is not None:
        return (np.ptp(palette.colors, axis=1) > 0)[palette.indices]
    if image.ndim != 3 or image.shape[-1] not in (3, 4) or image.dtype != np.uint8:
        return None
    annotation = find_annotation(image)
    return annotation[..., None] if annotation is not None and annotation.any() else None
