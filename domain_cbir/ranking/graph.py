"""Diffusion on the neighbour graph: frames are near if many short paths join them.

The graph's nodes are a bounded sample of the collection. Any frame, from inside it or not, is placed by its
nearest nodes, so no items x items matrix is ever made.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from domain_cbir.ranking.layers import Anchors, Layer, Remember
from domain_cbir.ranking.ranker import Vectors

DIRECTIONS, STEPS = 40, 4
_NODES_PER_NEIGHBOUR, _FEWEST_NEIGHBOURS, _MOST_NEIGHBOURS = 50, 5, 15


@dataclass(frozen=True)
class Graph(Layer):
    name: ClassVar[str] = "graph"
    relative: ClassVar[bool] = True

    def mapper(self, anchors: Anchors, remember: Remember) -> Callable[[Vectors], np.ndarray]:
        places = remember("nodes", lambda: _places_of_nodes(anchors))
        return lambda frames: _links(anchors, frames) @ places

    def as_data(self) -> dict[str, Any]:
        return {}

    @classmethod
    def from_data(cls, data: Any) -> Self:
        return cls()


def _links(anchors: Anchors, frames: Vectors) -> np.ndarray:
    """(frames, nodes): the chance of a step from each frame to each of its nearest nodes."""
    distances = anchors.ranker.frame_distances(frames, anchors.rows).T
    nodes = len(anchors.rows)
    count = min(int(np.clip(nodes // _NODES_PER_NEIGHBOUR, _FEWEST_NEIGHBOURS, _MOST_NEIGHBOURS)), nodes)
    reach = np.partition(distances, count - 1)[:, count - 1 : count]
    weights = np.exp(-np.square(np.minimum(distances / (reach + 1e-9), 2))) * (distances <= reach)
    return weights / weights.sum(axis=1, keepdims=True)


def _places_of_nodes(anchors: Anchors) -> np.ndarray:
    """The slowest modes of a random walk, each shrunk by how far it dies away in `STEPS` steps."""
    nodes = {key: matrix[anchors.rows] for key, matrix in anchors.ranker.vectors.items()}
    links = _links(anchors, nodes).astype(float)
    roots = np.sqrt(links.sum(axis=0))
    walk = (links / roots).T @ (links / roots)
    # The mode that is the same everywhere says nothing. It is taken out by name, since islands tie with it.
    strengths, modes = np.linalg.eigh(walk - np.outer(roots, roots) / (roots @ roots))
    return (modes[:, -DIRECTIONS:] * strengths[-DIRECTIONS:] ** STEPS / roots[:, None]).astype(np.float32)
