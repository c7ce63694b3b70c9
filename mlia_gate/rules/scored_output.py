"""Find the output of a model that is compared with `y`."""

from msgspec import Struct

from mlia_gate.data.facts import OutputChoice
from mlia_gate.data.units import show_shape
from mlia_gate.errors import ModelError, Unknown
from mlia_gate.rules.subject import Network, known, need


class Output(Struct, frozen=True):
    index: int  # as the policy counts: in the file, or in the source of a converted model
    position: int  # among the outputs of the TFLite model's first subgraph
    names: tuple[str, ...]  # the most telling first
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.index} (`{self.names[0]}`, {show_shape(self.shape)})"


def outputs_of(network: Network) -> list[Output]:
    """List the outputs. The converter shuffles them, so its signature gives the source's order."""
    graph, conversion = need(network.graph), known(network.conversion)
    main = graph.subgraphs[0]
    keys = {tensor: key for key, tensor in graph.signature_outputs}
    in_keras = conversion.keras_outputs if conversion else {}
    positions = list(range(len(main.outputs)))
    if conversion:
        ranks = {key: rank for rank, key in enumerate(in_keras or sorted(keys.values()))}
        positions.sort(key=lambda at: ranks.get(keys.get(main.outputs[at], ""), len(ranks)))
    outputs = []
    for index, position in enumerate(positions):
        tensor, key = main.tensors[main.outputs[position]], keys.get(main.outputs[position], "")
        names = (*in_keras.get(key, ()), *filter(None, [key]), tensor.name)
        outputs.append(Output(index, position, names, tensor.shape))
    return outputs


def chosen(network: Network, choice: OutputChoice) -> Output | Unknown:
    """Return the output that the policy chooses, which by default is the first."""
    outputs = outputs_of(network)
    if not outputs:
        return ModelError("the model has no output, so samples cannot be run.")
    matches = [one for one in outputs if (choice or 0) in (one.index, *one.names)]
    if len(matches) == 1:
        return matches[0]
    return Unknown(
        "unchecked",
        f"it has {'more than one' if matches else 'no'} output `{choice}`.",
        f"Give `output` under `samples` an index or a name from these: {listed(outputs)}.",
    )


def counterpart(old: Network, new: Network, choice: OutputChoice) -> OutputChoice | Unknown:
    """Choose the old version's output. It may have had another name, or another place."""
    today = chosen(new, choice) if known(new.graph) else None
    if not isinstance(today, Output):
        return choice
    namesake = known(chosen(old, choice))
    alike = [one for one in outputs_of(old) if one.shape == today.shape]
    if len(alike) == 1:
        return alike[0].index
    if namesake and (namesake in alike or not alike):
        return namesake.index
    if not alike:
        return Unknown("unsuited", f"it has no output like {today}.")
    return Unknown("unchecked", f"any of its outputs {listed(alike)} could be today's {today}.")


def listed(outputs: list[Output]) -> str:
    return ", ".join(map(str, outputs[:8])) + (", …" if outputs[8:] else "")
