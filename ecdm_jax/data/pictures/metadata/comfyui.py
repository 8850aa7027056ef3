"""ComfyUI's record. The prompt is the text that reaches the positive input of the sampler that drew the saved image."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from ecdm_jax.data.pictures.metadata.comfyui_graph import COMPUTES, Graph, is_link
from ecdm_jax.data.pictures.metadata.record import (
    DISTILLED,
    IN_FULL,
    MAX_PROMPT,
    Metadata,
    Unclear,
    lora_list,
    setting_name,
    with_folders,
)

MOST_LINKS = 200  # on the way to the prompt
POSITIVE = ("guider", "positive", "conditioning", "cond1", "pipe", "basic_pipe")  # a sampler's ways to its prompt
CONDITIONING = re.compile(r"positive|negative|(neg_)?conditioning.*|cond[12]")
ENCODED = ("text", "text_g", "text_l", "t5xxl", "clip_g", "clip_l", "prompt")  # the inputs of text encoders
SETTINGS = ("seed", "steps", "guidance", "sampler", "scheduler", "denoise", "model")
TAKES_A_REFERENCE = re.compile(r"ControlNet|IPAdapter")
LORA_NAME = re.compile(r"lora_?(\d*)(?:_?name)?_?(\d*)")
LORA_STRENGTHS = (  # {} is the number of a LoRA in a node that loads several
    "strength_model", "strength", "lora_model_strength", "lora{}_model_strength", "strength_{}", "model_weight_{}",
    "lora_wt_{}",
)  # fmt: skip


def parse(nodes: dict[str, Any], file_name: str) -> Metadata:
    graph = Graph(nodes)
    if not (samplers := _first_samplers(graph, file_name)):
        raise Unclear("its ComfyUI graph has no sampler that is known")
    settings, tracer = _settings(graph, samplers[0]) if len(samplers) == 1 else {}, _Tracer(graph)
    try:
        prompts = {", ".join(dict.fromkeys(filter(None, tracer.positive(sampler)))) for sampler in samplers}
        if len(prompts) > 1:
            raise Unclear("its ComfyUI graph draws from several")
        if not any(prompts):
            raise Unclear("its ComfyUI graph draws from no text")
    except Unclear as problem:
        return Metadata(problem=str(problem)).over(Metadata.of(None, settings))
    return Metadata.of(prompts.pop(), settings)


def _first_samplers(graph: Graph, file_name: str) -> list[str]:
    """Those on the way to the saved image that draw afresh. One that follows another mostly refines or upscales."""

    def is_sampler(key: str) -> bool:
        inputs = graph.inputs[key]
        has_prompt = any(is_link(inputs.get(name)) for name in POSITIVE)
        return has_prompt and ("latent_image" in inputs or "steps" in inputs) and key not in savers

    def starts_from(sampler: str) -> list[str]:
        """The nodes that feed it, but for those that only make a reference image."""
        feeding, link = graph.upstream([sampler])[1:], graph.inputs[sampler].get("latent_image", ())
        if is_link(link) and str(link[0]) in feeding and any(TAKES_A_REFERENCE.search(graph.kinds[x]) for x in feeding):
            return graph.upstream([str(link[0])])
        return feeding

    def prefix(saver: str) -> str:
        """A saver names its files PREFIX_00001_.png."""
        return PurePosixPath(str(graph.inputs[saver].get("filename_prefix"))).name

    savers = [key for key, inputs in graph.inputs.items() if "images" in inputs and "Save" in graph.kinds[key]]
    named = [key for key in savers if file_name.rsplit("_", 2)[0] == prefix(key)]
    samplers = list(filter(is_sampler, graph.upstream(named or savers or graph.inputs)))
    return [key for key in samplers if not any(map(is_sampler, starts_from(key)))]


def _settings(graph: Graph, sampler: str) -> dict[str, Any]:
    """Each from the nearest node that states it. An input that is named `guidance` is FLUX's, and not the CFG scale."""
    feeding = [graph.inputs[key] for key in graph.upstream([sampler])]
    stated = {
        DISTILLED if name == "guidance" else setting_name(name): value
        for inputs in reversed(feeding)
        for name, value in inputs.items()
        if not is_link(value)
    }
    positive = [value for name, value in graph.inputs[sampler].items() if name in POSITIVE and is_link(value)]
    for key in reversed(graph.upstream(str(link[0]) for link in positive if str(link[0]) in graph.inputs)):
        if (guidance := graph.inputs[key].get("guidance")) is not None:  # the negative may have its own
            stated[DISTILLED] = graph.described(guidance)
    models = (inputs[name] for inputs in feeding for name in ("ckpt_name", "unet_name") if name in inputs)
    stated["model"] = graph.described(next(models, stated.get("model")))
    loras = [(name, graph.described(strength)) for inputs in feeding for name, strength in _loras(inputs)]
    return {name: value for name, value in stated.items() if name in (*SETTINGS, DISTILLED)} | {
        "lora": lora_list(loras),
        IN_FULL["lora"]: lora_list((with_folders(name), strength) for name, strength in loras),
        IN_FULL["model"]: with_folders(stated["model"]),
    }


def _loras(inputs: dict[str, Any]) -> Iterator[tuple[Any, Any]]:
    """The name and the strength of each that a node has turned on."""
    for name, value in inputs.items():
        if not (found := LORA_NAME.fullmatch(name)) or is_link(value):
            continue
        number = found[1] or found[2]
        if isinstance(value, dict):
            if value.get("on"):
                yield value.get("lora"), value.get("strength")
        elif inputs.get(f"switch_{number}") != "Off" and int(number or 0) <= inputs.get("lora_count", MOST_LINKS):
            strengths = (inputs.get(each.format(number)) for each in LORA_STRENGTHS)
            yield value, next((each for each in strengths if each is not None), 1)


class _Tracer:
    """Follows links back to the texts."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self._visits = graph, 0

    def positive(self, key: str) -> list[str]:
        """Of a sampler, a guider or a pipe."""
        inputs = self.graph.inputs[key]
        if not (name := next(filter(inputs.__contains__, POSITIVE), None)):
            raise self._lost_at(key)
        if name in ("guider", "pipe", "basic_pipe"):
            return self.positive(self._follow(inputs[name])[0])
        return self._conditioning(inputs[name])

    def _conditioning(self, link: Any) -> list[str]:
        if isinstance(link, str):  # a loader that encodes the prompts too
            return [self._text(link)]
        key, inputs = self._follow(link)
        kind = self.graph.kinds[key]
        if kind == "ConditioningZeroOut":
            return []
        if COMPUTES.search(kind):
            raise self._lost_at(key)
        if "positive" in inputs or "positive_prompt" in inputs:
            return self._conditioning(self._side(key, link[1]))
        if (strength := inputs.get("conditioning_to_strength")) in (0, 1):  # an average with all its weight on one side
            return self._conditioning(inputs["conditioning_to" if strength else "conditioning_from"])
        if links := [x for name, x in inputs.items() if name.startswith("conditioning") and is_link(x)]:
            return [text for each in links for text in self._conditioning(each)]
        if texts := [inputs[name] for name in ENCODED if name in inputs]:
            return [self._text(text) for text in texts]
        raise self._lost_at(key)

    def _side(self, key: str, output: int) -> Any:
        """A ControlNet puts out the positive and then the negative. InstantID puts out a model before them."""
        inputs, uses = self.graph.inputs[key], self.graph.uses(key)
        used = {slot for slot, name in uses if CONDITIONING.fullmatch(name)}
        first = min(used) if len(used) > 1 else int("model" in inputs or (0, "model") in uses)
        side = {0: "positive", 1: "negative"}.get(output - first)
        if (value := inputs.get(str(side), inputs.get(f"{side}_prompt"))) is None:
            raise self._lost_at(key)
        return value

    def _text(self, value: Any) -> str:
        if isinstance(value, str):
            return value[: MAX_PROMPT + 1].strip()
        key, inputs = self._follow(value)
        kind = self.graph.kinds[key]
        if kind in ("StringConcatenate", "Text Concatenate"):
            parts = [self._text(inputs[name]) for name in sorted(inputs) if re.fullmatch(r"(string|text)_\w", name)]
            return self._text(inputs["delimiter"].join(filter(None, parts)))
        if kind == "StringFunction|pysssss" and inputs["action"] == "append":
            parts = [self._text(inputs.get(name, "")) for name in ("text_a", "text_b", "text_c")]
            return self._text((", " if inputs["tidy_tags"] == "yes" else "").join(filter(None, parts)))
        raise self._lost_at(key)  # it makes its text while the graph runs

    def _follow(self, link: Any) -> tuple[str, dict[str, Any]]:
        self._visits += 1
        if not is_link(link) or str(link[0]) not in self.graph.inputs or self._visits > MOST_LINKS:
            raise Unclear("its ComfyUI graph cannot be followed")
        return str(link[0]), self.graph.inputs[str(link[0])]

    def _lost_at(self, key: str) -> Unclear:
        return Unclear(f"its ComfyUI graph cannot be followed through the node {self.graph.kinds[key][:60]!r}")
