"""The addresses of the checking view, and of an audit's report. Only the page knows the secret that they start with."""

import dataclasses
import functools
import secrets
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

from fastapi import APIRouter, HTTPException
from fastapi.responses import FileResponse, HTMLResponse, Response

from ecdm_jax.audit.audit import Audit
from ecdm_jax.audit.to_check import Question
from ecdm_jax.errors import InputError
from ecdm_jax.readers.results import Picture
from ecdm_jax.report import verify
from ecdm_jax.report.previews import Previews, preview_bytes
from ecdm_jax.serve.kept import Kept

PREFIX = f"/kept/{secrets.token_hex(16)}"
DOWNLOADS = ("audit.html", "repair.html", "repair.safetensors")


@dataclasses.dataclass(frozen=True)
class Given:
    id: str
    concept: str
    value: int | None
    time: int


def address(name: str, what: str) -> str:
    return f"{PREFIX}/{quote(name)}/{what}"


def routes(kept: Kept) -> APIRouter:
    router, views = APIRouter(prefix=PREFIX), dict[str, dict[str, Callable[[], bytes]]]()

    @router.get("/{name}/check")
    def view(name: str) -> Response:
        audit = Audit.load(_found(kept.audit_folder, name))
        previews, images = Previews(audit.sides.present), views.setdefault(name, {})

        def link(question: Question) -> str:
            place = question.place
            images[place.entry.id] = functools.partial(_image, previews, place.picture)
            return address(name, f"images/{place.entry.id}")

        checking = verify.Checking.of(audit)
        return HTMLResponse(verify.page(checking, link, f"{PREFIX}/answers", kept.answers.latest(audit)))

    @router.get("/{name}/images/{picture_id}")
    def image(name: str, picture_id: str) -> Response:
        if not (read := views.get(name, {}).get(picture_id)):
            raise HTTPException(404)
        return Response(read(), media_type="image/webp")

    @router.post("/answers")
    def answer(given: Given) -> None:
        kept.answers.add(given.id, given.concept, verify.Answer(given.value, given.time))

    @router.get("/{name}/files/{file}")
    def download(name: str, file: str) -> Response:
        path = _found(kept.audit_folder if file == "audit.html" else kept.folder, name) / file
        if file not in DOWNLOADS or not path.is_file():
            raise HTTPException(404)
        return FileResponse(path, filename=file)

    return router


def _found(folder_of: Callable[[str], Path], name: str) -> Path:
    try:
        return folder_of(name)
    except InputError as error:
        raise HTTPException(404, str(error)) from error


def _image(previews: Previews, picture: Picture | None) -> bytes:
    if not (original := picture and previews.original(picture)):
        raise HTTPException(404)
    return preview_bytes(original)
