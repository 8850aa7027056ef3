"""The Inspect tab: an image's concepts beside its class's, with heat maps and a correction."""

from collections.abc import Callable
from typing import Any

import gradio as gr

from ecdm_jax.serve.actions import Actions
from ecdm_jax.serve.components import EVENT, PICTURE, explained, note_box


def inspect_tab(actions: Actions, chosen: gr.Dropdown) -> None:
    with gr.Row():
        with gr.Column():
            source = gr.Image(
                label="Your image", type="filepath", image_mode=None, sources=["upload"], elem_id="source", **PICTURE
            )
            note, correct = note_box("inspected-note"), gr.Button("Correct it", variant="primary")
        header = ["concept", "p(c | x)", "p(c | y)"]
        table = gr.Dataframe(headers=header, datatype="str", interactive=False, max_height=450, elem_id="readings")
        corrected = gr.Image(label="Corrected", interactive=False, elem_id="corrected", **PICTURE)
    maps = gr.Gallery(
        label="Where the evidence lies", columns=8, height="auto", format="png", buttons=[], elem_id="maps"
    )

    def if_any(action: Callable[..., Any]) -> Callable[..., Any]:
        return explained(lambda path, class_name: action(path, class_name) if path else gr.skip())

    inputs = [source, chosen]
    read = gr.on([source.upload, chosen.input], if_any(actions.debug), inputs, [table, note], **EVENT)
    read.success(if_any(actions.heat_maps), inputs, maps, **EVENT)
    correct.click(explained(actions.correct), inputs, [corrected, note], **EVENT)
