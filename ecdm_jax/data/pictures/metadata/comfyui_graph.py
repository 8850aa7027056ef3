"""ComfyUI's graph as it ran: constants are filled in, and a switch gives way to the branch that it chose.

The graph is {id: {"class_type": ..., "inputs": {name: a value, or a link [id, output]}}}.
"""

import re
from collections.abc import Iterable
from typing import Any

from ecdm_jax.data.pictures.metadata.record import Unclear

MOST_NODES = 2_000
CONSTANT = re.compile(r"primitive|text|string|seed|int|float|number|bool|constant|literal", re.IGNORECASE)
CONSTANT_INPUTS = ("value", "text", "string", "seed", "int", "float", "number", "boolean")
COMPUTES = re.compile(r"wildcard|random|dynamic|translat|file", re.IGNORECASE)  # its text is made as the graph runs
SHOWS = re.compile(r"PreviewAny|ShowText|Reroute|showAnything")  # it passes on what it is given
SELECTORS = ("switch", "boolean", "select", "Input", "index")


def is_link(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2 and isinstance(value[1], int)


class Graph:
    def __init__(self, nodes: dict[str, Any]) -> None:
        if len(nodes) > MOST_NODES:
            raise Unclear(f"its ComfyUI graph is over the limit of {MOST_NODES:,} nodes")
        self.kinds = {key: str(node.get("class_type")) for key, node in nodes.items()}
        self._written: dict[str, dict[str, Any]] = {key: node.get("inputs", {}) for key, node in nodes.items()}
        self._outputs: dict[str, Any] = {}
        self.inputs = {
            key: {name: self._resolved(value) for name, value in inputs.items()}
            for key, inputs in self._written.items()
        }

    def upstream(self, start: Iterable[str]) -> list[str]:
        """These nodes and all that feed them, nearest first."""
        order = list(start)
        seen = set(order)
        for key in order:
            sources = dict.fromkeys(str(x[0]) for x in self.inputs[key].values() if is_link(x))
            order += [source for source in sources if source not in seen and source in self.inputs]
            seen.update(sources)
        return order

    def uses(self, key: str) -> list[tuple[int, str]]:
        """Each output of this node that is connected, with the name of the input that takes it."""
        links = ((name, x) for inputs in self.inputs.values() for name, x in inputs.items() if is_link(x))
        return [(link[1], name) for name, link in links if str(link[0]) == key]

    def described(self, value: Any) -> Any:
        """A value that an unknown node makes, such as a slider, is known by that node's own values."""
        if not is_link(value) or (key := str(value[0])) not in self.inputs:
            return value
        return f"{self.kinds[key]}({', '.join(str(x) for x in self.inputs[key].values() if not is_link(x))})"

    def _resolved(self, value: Any) -> Any:
        if not is_link(value) or value[1] != 0 or (key := str(value[0])) not in self._written:
            return value
        if key not in self._outputs:
            self._outputs[key] = value  # this ends a cycle
            if (name := self._passed_on(key)) is not None:
                self._outputs[key] = self._resolved(self._written[key][name])
        return self._outputs[key]

    def _passed_on(self, key: str) -> str | None:
        """The input that is the node's first output, if there is one."""
        kind, inputs = self.kinds[key], self._written[key]
        links = [name for name, value in inputs.items() if is_link(value)]
        if "switch" in kind.lower() or "on_true" in inputs:
            return self._chosen(inputs)
        if SHOWS.search(kind) and len(links) == 1:
            return links[0]
        is_constant = len(inputs) == 1 and CONSTANT.search(kind) and not (COMPUTES.search(kind) or "Encode" in kind)
        return next((name for name in inputs if is_constant and name.lower() in CONSTANT_INPUTS), None)

    def _chosen(self, inputs: dict[str, Any]) -> str | None:
        choice = next((self._resolved(inputs[name]) for name in SELECTORS if name in inputs), None)
        if isinstance(choice, bool):
            names = [name for name in inputs if name == ("on_true" if choice else "on_false")]
        elif isinstance(choice, int):
            names = [name for name in inputs if re.fullmatch(rf"\D+{choice}", name)]
        else:  # rgthree's takes the first that is connected
            names = sorted(name for name in inputs if name.startswith("any_"))[:1]
        return names[0] if len(names) == 1 else None
