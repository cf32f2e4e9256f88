"""Single PNG, JPEG and BMP images.

Pillow handles the metadata. PNG samples go through imagecodecs, because Pillow reduces 16-bit
colour to 8 bits.
"""

import struct
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from sunlayer.arrays.layout import Array
from sunlayer.errors import InputError
from sunlayer.io import limits
from sunlayer.io.appearance import (
    Appearance,
    apply_orientation,
    build_annotation_mask,
    expand_palette,
)
from sunlayer.io.chunked.packing import Packing
from sunlayer.io.format import Format, Writer
from sunlayer.io.output import MAX_OVERSHOOT, Output
from sunlayer.io.source import Source

# Cited: the PNG specification; the size of the signature and IHDR, and channels by colour type.
_PNG_HEADER_BYTES = 33
_PNG_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
# Cited: TIFF 6.0 and Exif.
_ORIENTATION_TAG = 274
_METADATA_NAMES = {"icc_profile": "the ICC profile", "dpi": "the DPI", "exif": "the Exif tags"}
_METADATA_NAMES |= {"pnginfo": "the PNG text", "comment": "the JPEG comment"}
_SUPPORTED_METADATA = {
    "PNG": {*_METADATA_NAMES} - {"comment"},
    "JPEG": {*_METADATA_NAMES} - {"pnginfo"},
    "BMP": {"dpi"},
}


@dataclass(frozen=True)
class _Header:
    options: dict[str, Any] = field(default_factory=dict)  # of Pillow's `Image.save`


def _decode(path: Path) -> Source:
    import imagecodecs
    from PIL import Image, PngImagePlugin

    content, notes, palette = path.read_bytes(), list[str](), None
    if is_png := content.startswith(b"\x89PNG"):
        width, height, bits, color_type = struct.unpack_from(">IIBB", content, 16)
        limits.check_shape(path, (height, width, _PNG_CHANNELS[color_type]))
        size = height * width * _PNG_CHANNELS[color_type] * bits // 8
        limits.check_declared_size(path, size, len(content) * limits.DEFLATE_RATIO)
    image = (PngImagePlugin.PngImageFile if is_png else Image.open)(BytesIO(content))
    if is_png and getattr(image, "is_animated", False):
        raise InputError(f"{path} is an animated PNG. Save its frames as a TIFF stack.")
    options, exif = (
        {key: image.info[key] for key in _METADATA_NAMES if key in image.info},
        Image.Exif(),
    )
    exif.load(options.pop("exif", b""))
    orientation = exif.pop(_ORIENTATION_TAG, 1)
    options |= {"exif": exif.tobytes()} if exif else {}
    options |= {"dpi": options["dpi"][::-1]} if "dpi" in options and orientation > 4 else {}
    for key, text in image.info.items():
        if is_png and isinstance(key, str) and isinstance(text, str):
            options.setdefault("pnginfo", PngImagePlugin.PngInfo()).add_text(key, text)
    if image.mode == "P" and "transparency" not in image.info:
        colors = np.array(image.getpalette("RGB"), np.uint8).reshape(-1, 3)
        data, palette = expand_palette(apply_orientation(np.asarray(image), orientation), colors)
    else:
        if image.mode == "CMYK":
            notes.append(f"{path} was converted from CMYK to RGB.")
            options.pop("icc_profile", None)
        mode = {"1": "L", "CMYK": "RGB"}.get(image.mode)
        data = imagecodecs.png_decode(content) if is_png else np.array(image.convert(mode))
        data = apply_orientation(data, orientation)
    return Source(
        data=data,
        axes="YXC"[: data.ndim],
        path=path,
        format=str(image.format),
        header=_Header(options),
        notes=tuple(notes),
        header_contents=tuple(_METADATA_NAMES[key] for key in options),
        appearance=Appearance(palette=palette),
        fixed_mask=build_annotation_mask(data, palette),
    )


def _plan(output: Output) -> Writer:
    format_name = {".png": "PNG", ".bmp": "BMP"}.get(output.path.suffix.lower(), "JPEG")
    source, appearance = output.source, output.source.appearance
    types: list[Any] = [np.uint8, np.uint16] if format_name == "PNG" else [np.uint8]
    channels, *plane = output.layout.sample_shape
    if output.layout.roles == "SX":
        plane = list(output.layout.shape)
        output.notes.add("Each row of the image is a sample: read it with --axes SX.")
    elif output.layout.sample_count > 1 or len(plane) != 2:
        raise output.build_shape_error("the format holds one two-dimensional image")
    if channels not in ((1, 2, 3, 4) if format_name == "PNG" else (1, 3)):
        raise output.build_shape_error(
            f"it holds {'1 to 4' if format_name == 'PNG' else '1 or 3'} channels"
        )
    if appearance.color_space:
        raise output.build_format_error(f"it has no colour space {appearance.color_space}", ".tif")
    output.check_unsigned_range(types)
    shape = (*plane, channels) if channels > 1 else tuple(plane)
    output.report_shape_change(
        apply_orientation(np.broadcast_to(0, shape), appearance.orientation).shape
    )
    if format_name == "JPEG":
        output.notes.add("JPEG compression alters the values. PNG and TIFF do not.")
    options = source.header.options if isinstance(source.header, _Header) else {}
    output.notes.omitted += [
        _METADATA_NAMES[key] for key in options if key not in _SUPPORTED_METADATA[format_name]
    ]

    def write(path: Path, data: Array) -> None:
        from PIL import Image

        dtype = source.data.dtype.type
        if dtype not in types:
            dtype = next(
                (t for t in types if data.max() <= MAX_OVERSHOOT * np.iinfo(t).max), types[-1]
            )
        values = np.moveaxis(output.layout.to_samples(data), 1, -1).reshape(shape)
        values = output.round_values(values, Packing(np.dtype(dtype)))
        values = appearance.palette.quantize(values) if appearance.palette else values
        values = apply_orientation(
            ~values if appearance.is_inverted else values, appearance.orientation
        )
        if format_name == "PNG" and not appearance.palette:
            path.write_bytes(_encode_png(values, options))
            return
        image = Image.fromarray(values)
        if appearance.palette:
            image.putpalette(appearance.palette.colors.tobytes())
            image = image.convert("RGB") if format_name == "JPEG" else image
        image.save(file := BytesIO(), format_name, **options, quality=100, subsampling=0)
        path.write_bytes(file.getvalue())  # Pillow does not report a short write

    return write


def _encode_png(values: Array, options: dict[str, Any]) -> bytes:
    """Encode the samples by imagecodecs, and insert the metadata chunks that Pillow writes."""
    import imagecodecs
    from PIL import Image

    content = imagecodecs.png_encode(np.ascontiguousarray(values))
    Image.new("L", (1, 1)).save(file := BytesIO(), "PNG", **options)
    chunks = file.getvalue()[_PNG_HEADER_BYTES : file.getvalue().rindex(b"IDAT") - 4]
    return b"".join([content[:_PNG_HEADER_BYTES], chunks, content[_PNG_HEADER_BYTES:]])


FORMAT = Format(
    extensions=".png, .jpg, .bmp",
    pattern=r"\.(png|jpe?g|bmp)",
    decode=_decode,
    plan=_plan,
    header_type=_Header,
    stores=("appearance",),
)
