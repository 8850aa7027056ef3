"""The page's layout, and its server."""

import contextlib
import os
import signal
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gradio as gr

from ecdm_jax.serve.actions import Actions
from ecdm_jax.serve.audit_tab import AuditTab
from ecdm_jax.serve.auditing import Auditing
from ecdm_jax.serve.components import Shared
from ecdm_jax.serve.files import Files
from ecdm_jax.serve.generate_tab import generate_tab
from ecdm_jax.serve.impute_tab import impute_tab
from ecdm_jax.serve.inspect_tab import inspect_tab
from ecdm_jax.serve.kept import Kept
from ecdm_jax.serve.routes import routes

HOST = "127.0.0.1"
STYLE = ".picture img { object-fit: contain !important; width: 100%; height: 100%; }"


def build_page(auditing: Auditing, actions: Actions | None) -> gr.Blocks:
    """With no run there are no `actions`, and Audit is the only tab."""
    with gr.Blocks(title="ECDM", analytics_enabled=False) as page:
        if actions:
            _tabs_of_a_run(actions, page)
        with gr.Tab("Audit"):
            AuditTab(auditing, page)
    return page


def _tabs_of_a_run(actions: Actions, page: gr.Blocks) -> None:
    classes = list(actions.model.class_names)
    with gr.Row():
        chosen = gr.Dropdown(classes, value=next(iter(classes), None), label="Class", visible=bool(classes), scale=4)
        seed = gr.Number(0, label="Seed", precision=0, minimum=0)
    releases = [gr.Button(text, render=False) for text in ("Release the sliders", "Clear the settings")]
    shared = Shared(chosen, seed, gr.State({}), releases)
    with gr.Tab("Generate"):
        generate_tab(actions, page, shared)
    with gr.Tab("Inspect"):
        inspect_tab(actions, shared)
    with gr.Tab("Impute"):
        impute_tab(actions, shared)


@contextlib.contextmanager
def own_folder() -> Iterator[Files]:
    """For uploads and results. It is the only folder that Gradio serves, and it goes when the server stops."""
    with tempfile.TemporaryDirectory(prefix="ecdm-serve-", ignore_cleanup_errors=True) as folder:
        os.environ |= {"GRADIO_TEMP_DIR": folder, "GRADIO_ANALYTICS_ENABLED": "False", "GRADIO_ALLOWED_PATHS": ""}
        yield Files(Path(folder))


def launch(page: gr.Blocks, kept: Kept, port: int | None) -> str:
    """Returns the page's address at once."""
    theme = gr.themes.Default(primary_hue="blue", font=["system-ui", "sans-serif"], font_mono=["monospace"])
    looks = {"theme": theme, "css": STYLE, "head": f"<script>{Path(__file__).with_suffix('.js').read_text()}</script>"}
    private: dict[str, Any] = {"share": False, "ssr_mode": False, "mcp_server": False, "enable_monitoring": False}
    return page.launch(
        server_name=HOST, server_port=port, footer_links=[], max_file_size="100mb", prevent_thread_lock=True,
        quiet=True, app_kwargs={"routes": routes(kept).routes}, **looks, **private,
    )[1]  # fmt: skip


def serve(page: gr.Blocks, kept: Kept, port: int | None) -> None:
    """Until Ctrl-C. SIGTERM, and a closed terminal, stop it in the same way."""
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        signal.signal(number, signal.default_int_handler)
    print(f"The page is at {launch(page, kept, port)} until you press Ctrl-C.", flush=True)
    page.block_thread()
