"""The Impute tab: paint a mask, and fill it in."""

from typing import Any

import gradio as gr

from ecdm_jax.data.images import read_image
from ecdm_jax.serve.actions import Actions, Pinned, enlarged
from ecdm_jax.serve.components import EVENT, PICTURE, explained, note_box


def impute_tab(actions: Actions, chosen: gr.Dropdown, seed: gr.Number, pinned: gr.State) -> None:
    with gr.Row():
        brush = gr.Brush(colors=["#6e6e6e"], color_mode="fixed", default_size=20)
        options: dict[str, Any] = {
            "sources": ["upload"],
            "transforms": [],
            "layers": False,
            "buttons": [],
            "height": 480,
        }
        editor = gr.ImageEditor(
            label="Paint what to fill in", type="pil", format="png", brush=brush, elem_id="editor", **options
        )
        with gr.Column():
            filled, note = (
                gr.Image(label="Imputed", interactive=False, elem_id="imputed", **PICTURE),
                note_box("imputed-note"),
            )
            button = gr.Button("Fill it in", variant="primary")

    def impute(
        canvas: dict[str, Any] | None, class_name: str | None, held: Pinned, number: int | None
    ) -> tuple[Any, str]:
        background, layers = (canvas["background"], canvas["layers"]) if canvas else (None, [])
        image, line = actions.impute(background and read_image(background), layers, class_name, held, number or 0)
        return enlarged(image), line

    button.click(explained(impute), [editor, chosen, pinned, seed], [filled, note], **EVENT)
