"""The page's layout, and its server."""

import os
import tempfile
from typing import Any

import gradio as gr

from ecdm_jax.serve.actions import Actions
from ecdm_jax.serve.generate_tab import generate_tab
from ecdm_jax.serve.impute_tab import impute_tab
from ecdm_jax.serve.inspect_tab import inspect_tab

HOST = "127.0.0.1"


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
            generate_tab(actions, page, chosen, seed, pinned)
        with gr.Tab("Inspect"):
            inspect_tab(actions, chosen)
        with gr.Tab("Impute"):
            impute_tab(actions, chosen, seed, pinned)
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
