"""Parse CUDA with tree-sitter, which is optional and is imported only when it is used."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

Node = Any  # a `tree_sitter.Node`

# The grammar does not accept these words everywhere that CUDA does, so callers blank them before parsing.
DEVICE_WORDS = {"__global__", "__device__", "__constant__", "__shared__", "__managed__"}
QUALIFIERS = {"__restrict__", "__inline__", "__noinline__", "__forceinline__", "__grid_constant__"}
ATTRIBUTES = {"__launch_bounds__", "__align__", "__cluster_dims__", "__maxnreg__"}  # these take arguments


def is_available() -> bool:
    try:
        return all(importlib.util.find_spec(name) for name in ("tree_sitter", "tree_sitter_cuda"))
    except ImportError:
        return False


def parse(code: str) -> Node:
    """Return the root of the syntax tree. Non-ASCII characters become "_", so byte offsets are offsets in `code`."""
    import tree_sitter
    import tree_sitter_cuda

    parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_cuda.language()))
    return parser.parse(re.sub(r"[^\0-\x7f]", "_", code).encode()).root_node


def descend(root: Node, children_of: Callable[[Node], Iterable[Node]]) -> Iterator[Node]:
    """Yield `root` and the nodes that `children_of` leads to, in pre-order. A deep tree cannot overflow the stack."""
    pending = [root]
    while pending:
        node = pending.pop()
        yield node
        pending += reversed(list(children_of(node)))
