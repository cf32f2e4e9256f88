"""Model files: tensors in safetensors, and their arrangement in one JSON header.

Loading builds only the classes marked `stored`, from numbers, strings and tensors, so it runs no
code from the file. A checksum covers the arrangement and every tensor, as they were written.
"""

import json
import zlib
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from sunlayer.errors import InputError
from sunlayer.io import stage_file
from sunlayer.model.migrations import FORMAT_VERSION, migrate_header
from sunlayer.stored import STORED

_KEY = "sunlayer"
_CONTENT_KEYS = ("settings", "model", "training_mse")


def write_model_file(path: Path, settings: dict[str, Any], trees: dict[str, Any]) -> None:
    """Write the settings of a fit, and named trees of stored objects on the CPU, atomically."""
    tensors: dict[str, Tensor] = {}
    names: dict[int, str] = {}  # parts that share a tensor store it once
    tags = {cls: tag for tag, cls in STORED.items()}

    def encode(node: Any) -> Any:
        if isinstance(node, Tensor | np.ndarray):
            name = names.setdefault(id(node), f"{len(names):05}")
            tensors[name] = torch.as_tensor(node).contiguous()
            return {"tensor" if isinstance(node, Tensor) else "array": name}
        if is_dataclass(node):
            values = {field.name: encode(getattr(node, field.name)) for field in fields(node)}
            return {"part": tags[type(node)], "fields": values}
        if isinstance(node, dict):
            return {"fields": {key: encode(value) for key, value in node.items()}}
        return [encode(item) for item in node] if isinstance(node, tuple) else node

    content = {"settings": settings, **{name: encode(tree) for name, tree in trees.items()}}
    tensors = {name: tensor.clone() for name, tensor in tensors.items()}  # views may overlap
    header = {"version": FORMAT_VERSION, "checksum": _compute_crc(content, tensors), **content}
    with stage_file(path) as temporary:
        temporary.write_bytes(save(tensors, {_KEY: json.dumps(header)}))


def read_model_file(path: Path) -> dict[str, Any]:
    """Return the ``settings`` of a file and its trees by name, in the current format."""
    if not path.is_file():
        raise InputError(f"There is no model file {path}. Create one with `sunlayer fit`.")
    try:
        with safe_open(path, framework="pt") as file:
            header = json.loads(file.metadata()[_KEY])
            if header["version"] > FORMAT_VERSION:
                raise InputError(
                    f"{path} is a model of format {header['version']}, newer than format "
                    f"{FORMAT_VERSION}, the latest that this sunlayer reads. Upgrade sunlayer."
                )
            if header["version"] not in range(1, FORMAT_VERSION + 1):
                raise ValueError("it states no known format")
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        content = {key: header[key] for key in _CONTENT_KEYS if key in header}
        if header["checksum"] != _compute_crc(content, tensors):
            raise ValueError("its checksum does not match")
        migrate_header(header)
        return header | {key: _decode(header[key], tensors) for key in _CONTENT_KEYS[1:]}
    except InputError:
        raise
    except (SafetensorError, OSError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is damaged, or is not a sunlayer model ({error}). Copy it again, or refit."
        ) from error


def _decode(node: Any, tensors: dict[str, Tensor]) -> Any:
    if isinstance(node, list):
        return tuple(_decode(item, tensors) for item in node)
    if not isinstance(node, dict):
        return node
    if "tensor" in node:
        return tensors[node["tensor"]]
    if "array" in node:
        return tensors[node["array"]].numpy()
    values = {key: _decode(value, tensors) for key, value in node["fields"].items()}
    return STORED[node["part"]](**values) if "part" in node else values


def _compute_crc(content: dict[str, Any], tensors: dict[str, Tensor]) -> int:
    total = zlib.crc32(json.dumps(content).encode())
    for name, tensor in sorted(tensors.items()):
        total = zlib.crc32(f"{name}{tensor.dtype}{list(tensor.shape)}".encode(), total)
        total = zlib.crc32(tensor.numpy().data, total)
    return total
