"""What the page's tabs share. Names appear only in components that show plain text."""

import dataclasses
import functools
import html
from collections.abc import Callable
from typing import Any

import gradio as gr

from ecdm_jax.errors import InputError
from ecdm_jax.serve.files import Upload
from ecdm_jax.serve.work import Cancelled

# One job at a time, in order. So a change that clears a result always comes after the job that made it.
EVENT: dict[str, Any] = {"concurrency_id": "model", "api_visibility": "private"}
LATEST: dict[str, Any] = {**EVENT, "trigger_mode": "always_last"}


@dataclasses.dataclass(frozen=True)
class Shared:
    """The controls that Generate, Inspect and Impute have in common."""

    chosen: gr.Dropdown
    seed: gr.Number
    pinned: gr.State
    release_buttons: list[gr.Button]


def explained(action: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(action)
    def run(*args: Any) -> Any:
        try:
            return action(*args)
        except Cancelled as cancelled:
            gr.Info(str(cancelled))
            return gr.skip()
        except (InputError, OSError) as error:
            raise gr.Error(html.escape(str(error)), duration=None, print_exception=False) from error

    return run


def note_box(name: str, value: str = "") -> gr.Textbox:
    return gr.Textbox(value, show_label=False, interactive=False, container=False, lines=2, elem_id=name)


def picture_box(label: str, name: str, download: bool = True) -> gr.Image:
    """A small image is enlarged only on the screen."""
    options: dict[str, Any] = {"format": "png", "height": 320, "buttons": ["download"] if download else []}
    return gr.Image(label=label, interactive=False, elem_id=name, elem_classes="picture", **options)


def upload_box() -> gr.File:
    """It takes any file. We then read it ourselves, as a browser cannot show HEIC or say why a file is broken."""
    return gr.File(label="Your image", height=140)


def opened(path: str | None) -> tuple[Upload | None, str]:
    """The image, or else why there is none."""
    try:
        return Upload.read(path) if path else None, ""
    except InputError as error:
        return None, str(error)
