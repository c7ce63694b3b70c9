"""When TFLite Micro holds each tensor, counted in steps: one for each operator and each call."""

from collections.abc import Iterator

from mlia_gate.data.graph import Graph


class Lifetimes:
    """Step 0 is before the model runs. A tensor that nothing writes is held from there."""

    def __init__(self, graph: Graph) -> None:
        self.first = [[0] * len(subgraph.tensors) for subgraph in graph.subgraphs]
        self.last = [[0] * len(subgraph.tensors) for subgraph in graph.subgraphs]
        self.runs = [[(0, 0)] * len(subgraph.operators) for subgraph in graph.subgraphs]
        self._graph = graph
        self._step = 1
        seen = {0}
        repeats = []
        walks = [self._walk(0)]
        while walks:
            called = next(walks[-1], None)
            if called is None:
                walks.pop()
            elif called in seen:
                repeats.append((called, self._step))
            else:
                seen.add(called)
                walks.append(self._walk(called))
        self._extend(repeats)

    def _walk(self, number: int) -> Iterator[int]:
        """Mark one subgraph's tensors, and pause to yield each subgraph that it calls."""
        subgraph, first, last = self._graph.subgraphs[number], self.first[number], self.last[number]
        for tensor in subgraph.inputs:
            first[tensor] = last[tensor] = self._step
        for operator in subgraph.operators:
            self._step = start = self._step + 1
            for called in operator.calls:
                self._step += 1
                yield called
            for tensor in operator.outputs:
                if tensor >= 0:
                    first[tensor] = first[tensor] or start
            for tensor in operator.inputs + operator.outputs:
                if tensor >= 0:
                    last[tensor] = self._step
            self.runs[number][operator.index] = start, self._step
        for tensor in subgraph.outputs:
            first[tensor] = first[tensor] or self._step
            last[tensor] = self._step

    def _extend(self, repeats: list[tuple[int, int]]) -> None:
        """A subgraph that is called again holds all its memory until then, as do its callees."""
        done = set()
        while repeats:
            number, step = repeats.pop()
            if number in done:
                continue
            done.add(number)
            self.last[number] = [last and max(last, step) for last in self.last[number]]
            self.runs[number] = [(first, max(last, step)) for first, last in self.runs[number]]
            for operator in self._graph.subgraphs[number].operators:
                repeats += [(called, step) for called in operator.calls]
