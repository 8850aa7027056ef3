"""Reports as single HTML files, with their images inside. Every name is escaped."""

import base64
import html
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2

from ecdm_jax.data.pictures.images import ImageSource, read_image
from ecdm_jax.report.heat import overlays
from ecdm_jax.runtime.outputs import save_bytes

SIDE = 384  # of an image in a report, at most
FRAME_STYLE = "width: 100%; height: 75vh; min-height: 34rem; border: 0"


def inline(source: ImageSource, side: int = SIDE) -> str:
    """An image as a data URL."""
    image = read_image(source).copy()
    image.thumbnail((side, side))
    image.save(buffer := io.BytesIO(), "WEBP", quality=92)
    return "data:image/webp;base64," + base64.b64encode(buffer.getvalue()).decode()


def _if_there(source: ImageSource) -> ImageSource | None:
    return None if isinstance(source, Path) and not source.exists() else source


def render(template: str, found: Callable[[Any], ImageSource | None] = _if_there, **content: Any) -> bytes:
    """A saved audit can outlive its images. `found` gives the image to show for one, or None to leave it out."""
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"inline": inline, "found": found, "overlays": overlays, "zip": zip}
    return environment.get_template(f"{template}.html").render(content).encode(errors="replace")


def save_page(template: str, path: Path, **content: Any) -> Path:
    return save_bytes(render(template, **content), path)


def framed(page: bytes) -> str:
    """A whole page as a part of another. It keeps its own styles, and can run no script."""
    return f'<iframe sandbox title="Report" style="{FRAME_STYLE}" srcdoc="{html.escape(page.decode())}"></iframe>'
