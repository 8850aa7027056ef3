"""The Generate tab: a picture that follows the concept sliders."""

from collections.abc import Callable
from typing import Any

import gradio as gr

from ecdm_jax.serve.actions import Actions, Pinned
from ecdm_jax.serve.components import EVENT, PICTURE, explained, note_box


def generate_tab(actions: Actions, page: gr.Blocks, chosen: gr.Dropdown, seed: gr.Number, pinned: gr.State) -> None:
    names = actions.model.concept_names
    with gr.Row():
        with gr.Column():
            picture, note = (
                gr.Image(label="Generated", interactive=False, elem_id="generated", **PICTURE),
                note_box("generated-note"),
            )
            with gr.Row():
                another, release = gr.Button("Generate another", variant="primary"), gr.Button("Release the sliders")
        columns = [gr.Column(min_width=240) for _ in range(2)]
    sliders = []
    for index, name in enumerate(names):
        with columns[2 * index // len(names)]:
            sliders.append(gr.Slider(0, 1, step=0.05, label=name, buttons=[]))

    def draw(class_name: str | None, held: Pinned, number: int | None) -> list[Any]:
        image, line, values = actions.generate(class_name, held, number or 0)
        return [held, number, image, line, *values]

    def moved(name: str) -> Callable[..., list[Any]]:
        return lambda y, held, number, value: draw(y, actions.pin(held, name, value), number)

    def wire(triggers: list[Any], action: Callable[..., list[Any]], *more: Any) -> None:
        inputs, outputs = [chosen, pinned, seed, *more], [pinned, seed, picture, note, *sliders]
        gr.on(
            triggers, explained(action), inputs, outputs, show_progress_on=picture, trigger_mode="always_last", **EVENT
        )

    wire([page.load, chosen.input, seed.submit], draw)
    wire([another.click], lambda y, held, number: draw(y, held, (number or 0) + 1))
    wire([release.click], lambda y, _, number: draw(y, {}, number))
    for name, slider in zip(names, sliders, strict=True):
        wire([slider.release], moved(name), slider)
