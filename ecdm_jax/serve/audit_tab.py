"""The Audit tab: audit a folder or the model, check the reader's answers, and repair."""

import dataclasses
import functools
import html
import json
import time
from pathlib import Path
from typing import Any

import gradio as gr

from ecdm_jax.audit.audit import Audit
from ecdm_jax.config import RepairConfig
from ecdm_jax.errors import InputError
from ecdm_jax.report import pages
from ecdm_jax.report.headlines import headline
from ecdm_jax.serve import routes
from ecdm_jax.serve.auditing import Asked, Auditing, Server
from ecdm_jax.serve.components import EVENT, LATEST, explained, note_box
from ecdm_jax.serve.files import placed

UNTIL_DECIDED = "With 0, as many as it takes to decide."
SERVER = "Your images are sent to it. Its key is read from OPENAI_API_KEY."
OUTDATED = "Your answers have changed the proof. For its whole report, repair again, which repeats no training."
EXTRAS = [
    ("Test whether each image shows what its prompt asks for", "adherence"),
    ("Discover differences", "discover"),
]
WITH_PLACES = "async (files, _, ...others) => [files, await window.ecdmPlaces(), ...others]"  # see page.js
UNCOVERED: dict[str, Any] = {"api_visibility": "private", "show_progress_on": []}  # an error would cover a control
Shown = dict[Any, Any]


class AuditTab:
    def __init__(self, auditing: Auditing, page: gr.Blocks) -> None:
        self.auditing, self.kept = auditing, auditing.kept
        self.name, self.typed = gr.State(None), gr.State(None)  # what is shown, and the inputs that it was made from
        self._lay_out_inputs()
        self._lay_out_results()
        self._wire(page)

    def _lay_out_inputs(self) -> None:
        model = self.auditing.model
        hint = 'One on each line. "a|b" means at most one of a and b.'
        if model:
            hint += " Leave it empty for the run's own."
        with gr.Row():
            with gr.Column(scale=2):
                self.folder = gr.File(label="A folder of images", file_count="directory", height=150, elem_id="folder")
                self.places = gr.Textbox(visible=False)
                with gr.Row():
                    self.words = gr.Textbox(
                        "", label="Concepts", info=hint, lines=3, placeholder="a woman|a man\na hat"
                    )
                    self.subject = gr.Textbox("", label="Subject (optional)", info='What they are of, such as "face".')
                with gr.Accordion("Read with a vision-language model", open=False), gr.Row():
                    self.server = [
                        gr.Textbox("", label="Server", info=SERVER, placeholder="http://localhost:8080/v1"),
                        gr.Textbox("", label="Its model", info="As the server names it."),
                    ]
                self.extras = gr.CheckboxGroup(EXTRAS, value=[], label="Also")
                self.audit_folder = gr.Button("Audit the folder", variant="primary")
            with gr.Column():
                self.expect = gr.File(label="Expected rates, as CSV (optional)", height=150, elem_id="expect")
                with gr.Column(visible=self.auditing.can_draw):
                    classes = list(model.class_names) if model else []
                    hint = "One on each line." + (" Leave it empty for the run's classes." if classes else "")
                    self.prompts = gr.Textbox("", label="Prompts", info=hint, lines=2, placeholder="a photo of a nurse")
                    self.classes = gr.Dropdown(
                        classes, value=[], multiselect=True, label="Draw only these", visible=bool(classes)
                    )
                    self.count = gr.Number(0, label="Images of each", info=UNTIL_DECIDED, precision=0, minimum=0)
                    self.audit_model = gr.Button("Audit the model", variant="primary")
        self.listed = gr.Dropdown([], label="Kept audits and repairs", allow_custom_value=True, elem_id="kept")

    def _lay_out_results(self) -> None:
        with gr.Row(visible=False, equal_height=True) as self.busy:
            self.status, self.cancel = note_box("status"), gr.Button("Cancel", scale=0)
        with gr.Column(visible=False) as self.results:
            self.verdict = note_box("audit-note")
            with gr.Row():
                with gr.Column(scale=3):
                    self.report, self.download = gr.HTML(elem_id="report"), gr.Button("Download the report")
                    self.report_address = gr.Textbox(visible=False)
                with gr.Column(scale=2):
                    self.checks, self.apply = gr.HTML(elem_id="checks"), gr.Button("Update the report with my answers")
            with gr.Column(visible=False) as self.repairing:
                with gr.Row():
                    self.keep = gr.Textbox("", label="Keep these as they are (optional)", info="A prompt on each line.")
                    self.wordings = gr.Textbox(
                        "",
                        label="Wordings (optional)",
                        info='How to ask for a concept: "a man=a photo of a male nurse".',
                    )
                with gr.Row(equal_height=True):
                    self.steps = gr.Number(RepairConfig.steps, label="Training steps", precision=0, minimum=1)
                    self.repair = gr.Button("Repair the model", variant="primary")
            with gr.Column(visible=False) as self.repaired:
                with gr.Row():
                    self.lora, self.get_proof = gr.Button("Download the LoRA"), gr.Button("Download the proof")
                    self.lora_address, self.proof_address = gr.Textbox(visible=False), gr.Textbox(visible=False)
                self.proof = gr.HTML(elem_id="proof")

    def _wire(self, page: gr.Blocks) -> None:
        self.asked = [getattr(self, field.name) for field in dataclasses.fields(Asked)]
        shown = [self.name, self.typed, self.listed, self.results, self.verdict, self.report, self.report_address]
        shown += [self.checks, self.repairing, self.repaired, self.proof, self.lora_address, self.proof_address]
        slow: dict[str, Any] = {**EVENT, **UNCOVERED}
        inputs = [self.expect, *self.server, *self.asked]
        of_folder = [self.folder, self.places, self.name, *inputs]
        self.audit_folder.click(explained(self._of_folder), of_folder, shown, js=WITH_PLACES, **slow)
        self.audit_model.click(explained(functools.partial(self._audited, None)), inputs, shown, **slow)
        to_repair = [self.name, self.steps, self.count, self.keep, self.wordings, *self.server]
        self.repair.click(explained(self._repaired), to_repair, shown, **slow)
        self.apply.click(explained(self._shown), self.name, shown, **UNCOVERED)
        reopened = [*shown, self.folder, self.expect, *self.asked]
        self.listed.input(explained(self._opened), self.listed, reopened, **UNCOVERED)
        page.load(explained(self._latest), None, reopened, **UNCOVERED)

        save: dict[str, Any] = {"fn": None, "js": "(address) => window.ecdmDownload(address)"}
        updated = self.download.click(explained(self._shown), self.name, shown, **UNCOVERED)
        updated.success(inputs=self.report_address, **save)
        self.lora.click(inputs=self.lora_address, **save)
        updated = self.get_proof.click(explained(self._shown), self.name, shown, **UNCOVERED)
        updated.success(inputs=self.proof_address, **save)

        # A result is shown only beside the inputs that it was made from.
        files = [event for each in (self.folder, self.expect) for event in (each.upload, each.clear, each.delete)]
        gr.on(files, lambda: (None, gr.Column(visible=False)), None, [self.typed, self.results], **LATEST)
        edits = [each.change for each in self.asked]
        gr.on(edits, _visible_if_same, [self.typed, *self.asked], self.results, **LATEST)

        gr.Timer(1).tick(self._status, None, [self.busy, self.status], queue=False, **UNCOVERED)
        self.cancel.click(self.auditing.work.cancel, **UNCOVERED)

    def _status(self) -> tuple[Any, str]:
        status = self.auditing.work.status
        return gr.Row(visible=bool(status)), status

    def _of_folder(self, uploads: list[str] | None, places: str, name: str | None, *inputs: Any) -> Shown:
        """With no uploads, of the images of the audit that was opened last."""
        images = self.kept.keep(placed(uploads, json.loads(places))) if uploads else None
        if not (images := images or (name and self.kept.record(name).get("images"))):
            raise InputError("Drop in a folder of images first.")
        return self._audited(images, *inputs)

    def _audited(self, images: str | None, expect: str | None, url: str, model: str, *asked: Any) -> Shown:
        table = self.kept.keep({Path(expect).name: Path(expect)}) if expect else None
        name = self.auditing.audit(images, Asked(*asked), Server(url, model), table)
        return self._with_checks(name) | {self.typed: Asked(*asked)}

    def _latest(self) -> Shown:
        audits = [name for name in self.kept.names() if name.startswith("audit-")]
        return self._opened(audits[0]) if audits else {self.name: None}

    def _opened(self, name: str) -> Shown:
        """With the inputs that it was made from."""
        record = self.kept.record(name)
        record = self.kept.record(record["audit"]) if "audit" in record else record
        asked = Asked(**record.get("asked", {}))
        classes = self.auditing.model.class_names if self.auditing.model else ()
        asked = dataclasses.replace(asked, classes=[x for x in asked.classes if x in classes], extras=[*asked.extras])
        table = self.kept.root / (record.get("expect") or "")
        inputs = dict(zip(self.asked, vars(asked).values(), strict=True))
        inputs[self.expect] = self.auditing.files.offered(table) if table.is_file() else None
        return self._with_checks(name) | inputs | {self.folder: None, self.typed: asked}

    def _with_checks(self, name: str) -> Shown:
        """The time makes the browser load the view anew."""
        address = html.escape(f"{routes.address(name, 'check')}?{time.time_ns()}")
        view = f'<iframe title="Check the reader" style="{pages.FRAME_STYLE}" src="{address}"></iframe>'
        shown = self._shown(name)
        return shown | {self.checks: view if Audit.load(self.kept.audit_folder(name)).rates else ""}

    def _shown(self, name: str) -> Shown:
        """An audit with all the answers so far, and its latest repair."""
        folder, repair = self.kept.audit_folder(name), self.kept.repair_of(name)
        try:
            audit, refusal = self.auditing.updated(name), ""
            if repair:
                self.auditing.updated(repair)
        except InputError as error:
            audit, refusal = Audit.load(folder), f"\nYour answers are kept, but not used yet. {error}"
        proof = self.kept.proof_of(repair) if repair else ""
        if repair and proof != "repair.html":
            refusal += f"\n{OUTDATED}"
        choices = [(self._title(each), each) for each in self.kept.names()]
        return {
            self.name: name,
            self.listed: gr.Dropdown(choices, value=name),
            self.results: gr.Column(visible=True),
            self.verdict: f"{headline(audit)}\nIt is kept in {folder}.{refusal}",
            self.report: pages.framed((folder / "audit.html").read_bytes()),
            self.report_address: routes.address(name, "files/audit.html"),
            self.repairing: gr.Column(visible=self.auditing.can_repair(audit)),
            self.repaired: gr.Column(visible=bool(repair)),
            self.proof: pages.framed((self.kept.folder(repair) / proof).read_bytes()) if repair else "",
            self.lora_address: routes.address(repair or "", "files/repair.safetensors"),
            self.proof_address: routes.address(repair or "", f"files/{Path(proof).name}"),
        }

    def _title(self, name: str) -> str:
        record = self.kept.record(name)
        if "audit" in record:
            return f"{name}: the proof of a repair of {record['audit']}"
        asked = Asked(**record.get("asked", {}))
        source = Path(record["images"]).name if record.get("images") else "the model"
        return (
            f"{name}: {source}, for {', '.join(asked.words.splitlines())[:80]}" if asked.words else f"{name}: {source}"
        )

    def _repaired(
        self, name: str, steps: int | None, count: int | None, keep: str, wordings: str, *server: str
    ) -> Shown:
        self.auditing.repair(name, Server(*server), steps or 0, count or None, keep, wordings)
        return self._shown(name)


def _visible_if_same(typed: Asked | None, *now: Any) -> gr.Column:
    return gr.Column(visible=typed == Asked(*now))
