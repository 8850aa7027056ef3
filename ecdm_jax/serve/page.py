"""The page's layout, and its server. Names appear only in components that show plain text."""

import functools
import html
import os
import tempfile
from collections.abc import Callable
from typing import Any

import gradio as gr

from ecdm_jax.data.images import read_image
from ecdm_jax.errors import InputError
from ecdm_jax.serve.actions import Actions, Pinned, enlarged

HOST = "127.0.0.1"
EVENT: dict[str, Any] = {"concurrency_id": "model", "api_visibility": "private"}  # one job at a time
PICTURE: dict[str, Any] = {"format": "png", "height": 320, "buttons": ["download"]}


def _explained(action: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(action)
    def run(*args: Any) -> Any:
        try:
            return action(*args)
        except InputError as error:
            raise gr.Error(html.escape(str(error)), print_exception=False) from error

    return run


def _note(name: str) -> gr.Textbox:
    return gr.Textbox(show_label=False, interactive=False, container=False, lines=2, elem_id=name)


def _generate_tab(actions: Actions, page: gr.Blocks, chosen: gr.Dropdown, seed: gr.Number, pinned: gr.State) -> None:
    names = actions.model.concept_names
    with gr.Row():
        with gr.Column():
            picture, note = (
                gr.Image(label="Generated", interactive=False, elem_id="generated", **PICTURE),
                _note("generated-note"),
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
            triggers, _explained(action), inputs, outputs, show_progress_on=picture, trigger_mode="always_last", **EVENT
        )

    wire([page.load, chosen.input, seed.submit], draw)
    wire([another.click], lambda y, held, number: draw(y, held, (number or 0) + 1))
    wire([release.click], lambda y, _, number: draw(y, {}, number))
    for name, slider in zip(names, sliders, strict=True):
        wire([slider.release], moved(name), slider)


def _inspect_tab(actions: Actions, chosen: gr.Dropdown) -> None:
    with gr.Row():
        with gr.Column():
            source = gr.Image(
                label="Your image", type="filepath", image_mode=None, sources=["upload"], elem_id="source", **PICTURE
            )
            note, correct = _note("inspected-note"), gr.Button("Correct it", variant="primary")
        header = ["concept", "p(c | x)", "p(c | y)"]
        table = gr.Dataframe(headers=header, datatype="str", interactive=False, max_height=450, elem_id="readings")
        corrected = gr.Image(label="Corrected", interactive=False, elem_id="corrected", **PICTURE)
    maps = gr.Gallery(
        label="Where the evidence lies", columns=8, height="auto", format="png", buttons=[], elem_id="maps"
    )

    def if_any(action: Callable[..., Any]) -> Callable[..., Any]:
        return _explained(lambda path, class_name: action(path, class_name) if path else gr.skip())

    inputs = [source, chosen]
    read = gr.on([source.upload, chosen.input], if_any(actions.debug), inputs, [table, note], **EVENT)
    read.success(if_any(actions.heat_maps), inputs, maps, **EVENT)
    correct.click(_explained(actions.correct), inputs, [corrected, note], **EVENT)


def _impute_tab(actions: Actions, chosen: gr.Dropdown, seed: gr.Number, pinned: gr.State) -> None:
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
                _note("imputed-note"),
            )
            button = gr.Button("Fill it in", variant="primary")

    def impute(
        canvas: dict[str, Any] | None, class_name: str | None, held: Pinned, number: int | None
    ) -> tuple[Any, str]:
        background, layers = (canvas["background"], canvas["layers"]) if canvas else (None, [])
        image, line = actions.impute(background and read_image(background), layers, class_name, held, number or 0)
        return enlarged(image), line

    button.click(_explained(impute), [editor, chosen, pinned, seed], [filled, note], **EVENT)


def build_page(actions: Actions) -> gr.Blocks:
    classes = list(actions.model.class_names)
    with gr.Blocks(title="ECDM", analytics_enabled=False) as page:
        with gr.Row():
            chosen = gr.Dropdown(
                classes, value=next(iter(classes), None), label="Class", visible=bool(classes), scale=4
            )
            seed = gr.Number(0, label="Seed", precision=0, minimum=0)
        pinned = gr.State({})
        with gr.Tab("Generate"):
            _generate_tab(actions, page, chosen, seed, pinned)
        with gr.Tab("Inspect"):
            _inspect_tab(actions, chosen)
        with gr.Tab("Impute"):
            _impute_tab(actions, chosen, seed, pinned)
    return page


def serve(actions: Actions, port: int | None) -> None:
    """Until Ctrl-C. Uploads and results live in a folder of their own, which is the only one that is served."""
    actions.generate(next(iter(actions.model.class_names), None), {}, 0)  # compiles before the first visitor waits
    with tempfile.TemporaryDirectory(prefix="ecdm-serve-") as folder:
        os.environ |= {"GRADIO_TEMP_DIR": folder, "GRADIO_ANALYTICS_ENABLED": "False", "GRADIO_ALLOWED_PATHS": ""}
        theme = gr.themes.Default(primary_hue="blue", font=["system-ui", "sans-serif"], font_mono=["monospace"])
        private: dict[str, Any] = {"share": False, "ssr_mode": False, "mcp_server": False, "enable_monitoring": False}
        page = build_page(actions)
        _, url, _ = page.launch(
            server_name=HOST, server_port=port, theme=theme, footer_links=[], max_file_size="100mb",
            prevent_thread_lock=True, quiet=True, **private,
        )  # fmt: skip
        print(f"The page is at {url} until you press Ctrl-C.", flush=True)
        page.block_thread()
