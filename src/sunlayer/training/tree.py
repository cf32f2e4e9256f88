"""Traversal of the nested frozen dataclasses that a model consists of."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

Node = TypeVar("Node")


def map_tree(node: Any, function: Callable[[Any], Any]) -> Any:
    """Copy a tree, and apply `function` to every node in post-order."""
    if is_dataclass(node) and not isinstance(node, type):
        children = {f.name: map_tree(getattr(node, f.name), function) for f in fields(node)}
        node = type(node)(**children)
    elif isinstance(node, tuple):
        node = tuple(map_tree(item, function) for item in node)
    elif isinstance(node, dict):
        node = {key: map_tree(item, function) for key, item in node.items()}
    return function(node)


def find_nodes(root: Any, node_type: type[Node]) -> list[Node]:
    """List the instances of `node_type` in a tree, in post-order."""
    matches: list[Node] = []

    def visit(node: Any) -> Any:
        if isinstance(node, node_type):
            matches.append(node)
        return node

    map_tree(root, visit)
    return matches
