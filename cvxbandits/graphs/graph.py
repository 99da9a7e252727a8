"""Which losses each arm shows."""

from __future__ import annotations

import math
from collections.abc import Mapping, Set
from typing import Any

import numpy as np

from cvxbandits.errors import InputError, located
from cvxbandits.graphs import optimise
from cvxbandits.graphs.optimise import TIME_LIMIT, Found
from cvxbandits.limits import MAX_GRAPH_ARMS
from cvxbandits.validation import Array, choice, flag, integer, keys, numbers, require, shown, unmasked, within


class FeedbackGraph:
    """A feedback graph, in which `shows[i, j]` says whether playing arm i shows the loss of arm j.

    The source is a networkx graph, a list of edges [i, j], or an adjacency matrix (for two arms, as a
    NumPy array, since two pairs read as edges). Edges go both ways unless the source is directed or
    `directed` says so. Every arm shows itself unless `self_loops` is false, which leaves just the
    loops in the source. networkx nodes other than 0, 1, … become arms in the order of `labels`.

    `clique_cover`, `independent_set` and `dominating_set` return `Found(value, optimal)`. `optimal` is true only if the
    value is proved best within `time_limit` seconds. Above 300 nodes they are greedy. Which of several best answers is
    found can depend on the machine, so give a learner its `cliques` or `exploration` where a run must be repeatable.

    >>> path = FeedbackGraph([(0, 1), (1, 2), (2, 3)])
    >>> path.clique_cover()
    Found(value=[[0, 1], [2, 3]], optimal=True)
    >>> path.independence_number(), path.observability
    (2, 'strong')
    """

    def __init__(
        self, source: Any, arms: int | None = None, directed: bool | None = None, self_loops: bool = True
    ) -> None:
        self.labels: list[Any] = []
        if hasattr(source, "is_directed"):
            self.labels = list(source.nodes)
            if set(self.labels) == set(range(len(self.labels))):
                self.labels.sort()
            index = {label: arm for arm, label in enumerate(self.labels)}
            shows = _from_edges([(index[i], index[j]) for i, j in source.edges()], len(index))
            one_way = source.is_directed()
            shows = shows if one_way else shows | shows.T
        else:
            shows, one_way = _from_numbers(source, arms)
        if arms is not None and len(shows) != arms:
            raise InputError(f"it has {len(shows)} nodes, but there are {arms} arms")
        if not (one_way if directed is None else flag(directed, "directed")):
            shows = shows | shows.T
        if flag(self_loops, "self_loops"):
            np.fill_diagonal(shows, True)
        self.shows, self.arms = shows, len(shows)
        self.labels = self.labels or list(range(self.arms))
        self.directed = bool((shows != shows.T).any())
        self.self_loops = bool(shows.diagonal().all())
        self._found: dict[tuple[str, float], Found] = {}

    def transposed(self) -> FeedbackGraph:
        return FeedbackGraph(self.shows.T, directed=True, self_loops=False)

    @property
    def weakly_observable(self) -> Array:
        """The arms that neither show themselves nor are shown by every other arm."""
        return ~self.shows.diagonal() & (self.shows.sum(axis=0) < self.arms - 1)

    @property
    def observability(self) -> str:
        """The class of Alon et al.: "strong", "weak", or "none" if some arm's loss is never shown."""
        if not self.shows.any(axis=0).all():
            return "none"
        return "weak" if self.weakly_observable.any() else "strong"

    def clique_cover(self, time_limit: float = TIME_LIMIT) -> Found:
        """A partition into as few groups as possible, in each of which every arm shows every other."""
        return self._once("cover", time_limit, optimise.clique_cover, self.shows & self.shows.T)

    def independent_set(self, time_limit: float = TIME_LIMIT) -> Found:
        """As many arms as possible of which none shows another."""
        return self._once("independent", time_limit, optimise.independent_set, self.shows | self.shows.T)

    def independence_number(self, time_limit: float = TIME_LIMIT) -> int:
        """The size of `independent_set`, which is only a lower bound if that is not `optimal`."""
        return len(self.independent_set(time_limit).value)

    def dominating_set(self, weak: bool = False, time_limit: float = TIME_LIMIT) -> Found:
        """As few arms as possible that together show every arm, or with `weak` every weakly observable one."""
        if self.observability == "none":
            raise InputError(f"graph: no arm shows arm {int(self.shows.any(axis=0).argmin())}")
        targets = self.shows[:, self.weakly_observable] if weak else self.shows
        return self._once(f"dominating {weak}", time_limit, optimise.set_cover, targets)

    def _once(self, what: str, time_limit: float, search: Any, matrix: Array) -> Found:
        time_limit = within(time_limit, "time_limit", 0, math.inf)
        if (what, time_limit) not in self._found:
            self._found[what, time_limit] = search(matrix, time_limit)
        return self._found[what, time_limit]

    def to_record(self) -> Any:
        listed = self.shows if self.directed else np.triu(self.shows)
        edges = [[i, j] for i, j in np.argwhere(listed).tolist() if i != j or not self.self_loops]
        if self.self_loops and not self.directed:
            return edges
        return {"edges": edges, "directed": self.directed, "self_loops": self.self_loops}

    def __repr__(self) -> str:
        return f"FeedbackGraph({shown(self.to_record())}, arms={self.arms})"


NAMED_GRAPHS = ("karate_club", "florentine_families", "les_miserables")


def feedback_graph(
    graph: Any, arms: int | None, directed: bool | None = None, self_loops: bool | None = None
) -> FeedbackGraph:
    """A graph from all that `FeedbackGraph` takes, from its record, or from one of the names in `NAMED_GRAPHS`."""
    with located("graph"):
        options: dict[str, Any] = {}
        if isinstance(graph, FeedbackGraph):
            if directed is None and self_loops is None and arms in (None, graph.arms):
                return graph
            graph, options = graph.shows, {"self_loops": False}
        elif isinstance(graph, Mapping) and not isinstance(graph, Set):  # the edges of a networkx graph are both
            options = keys(graph, ["edges"], ["directed", "self_loops"])
            graph = options.pop("edges")
        elif isinstance(graph, str):
            import networkx

            graph = getattr(networkx, f"{choice(graph, NAMED_GRAPHS, 'graph')}_graph")()
        if directed is not None:
            options["directed"] = directed
        if self_loops is not None:
            options["self_loops"] = self_loops
        return FeedbackGraph(graph, arms, **options)


def _from_numbers(source: Any, arms: int | None) -> tuple[Array, bool]:
    """The matrix, and whether the source gives directions."""
    if hasattr(source, "toarray"):
        integer(max(source.shape), "arms", 1, MAX_GRAPH_ARMS)
        source = source.toarray()
    is_array = hasattr(unmasked(source, "edges"), "shape")
    try:
        entries = np.asarray(source if is_array else list(source))
    except (TypeError, ValueError):
        raise InputError(f"expected a list of edges [i, j] or a square matrix, got {shown(source)}") from None
    values = numbers(entries.astype(float) if entries.dtype == bool else entries, "edges")
    is_matrix = values.ndim == 2 and values.shape[0] == values.shape[1]
    if values.shape == (2, 2) and entries.dtype != bool:  # it may also be two edges
        fits_two_arms = arms in (None, 2) and values.max() < 2
        is_matrix = fits_two_arms and (is_array or values.all())  # nobody lists the loop [1, 1] twice
    if is_matrix:
        integer(len(values), "arms", 1, MAX_GRAPH_ARMS)
        require(values >= 0, values, "matrix", "an entry that is not negative")
        return values != 0, True
    if values.size and (values.ndim != 2 or values.shape[1] != 2):
        raise InputError(f"expected a list of edges [i, j] or a square matrix, got shape {values.shape}")
    values = values.reshape(-1, 2)
    size = int(values.max(initial=-1)) + 1 if arms is None else arms
    require((values >= 0) & (values < size) & (values % 1 == 0), values, "edges", f"an arm from 0 to {size - 1}")
    return _from_edges(values, size), False


def _from_edges(edges: Any, arms: int) -> Array:
    shows = np.zeros((integer(arms, "arms", 1, MAX_GRAPH_ARMS),) * 2, dtype=bool)
    shows[tuple(np.array(edges, dtype=int).reshape(-1, 2).T)] = True
    return shows
