"""What the page's tabs share. Names appear only in components that show plain text."""

import functools
import html
from collections.abc import Callable
from typing import Any

import gradio as gr

from ecdm_jax.errors import InputError

EVENT: dict[str, Any] = {"concurrency_id": "model", "api_visibility": "private"}  # one job at a time


PICTURE: dict[str, Any] = {"format": "png", "height": 320, "buttons": ["download"]}


def explained(action: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(action)
    def run(*args: Any) -> Any:
        try:
            return action(*args)
        except InputError as error:
            raise gr.Error(html.escape(str(error)), print_exception=False) from error

    return run


def note_box(name: str) -> gr.Textbox:
    return gr.Textbox(show_label=False, interactive=False, container=False, lines=2, elem_id=name)
