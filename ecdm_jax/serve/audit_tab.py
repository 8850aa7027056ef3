"""The Audit tab: audit a folder or the model, check the reader's answers, and repair."""

import dataclasses
import functools
import json
from pathlib import Path
from typing import Any

import gradio as gr
from PIL import ImageOps

from ecdm_jax.audit.to_check import concepts_to_check
from ecdm_jax.config import RepairConfig
from ecdm_jax.data.pictures.images import read_image
from ecdm_jax.repair.targets import faults_of
from ecdm_jax.report.headlines import headline
from ecdm_jax.serve.auditing import Asked, Auditing, Review
from ecdm_jax.serve.components import EVENT, LATEST, explained, note_box, picture_box

ANSWERS = {"Yes": 1, "No": 0, "Can't tell": None}
UNTIL_DECIDED = "With 0, as many as it takes to decide."
SERVER = "Your images are sent to it. Its key is read from OPENAI_API_KEY."
EXTRAS = [
    ("Test what each prompt names or, with no concepts, all of it", "adherence"),
    ("Discover differences", "discover"),
]
WITH_PLACES = "(files, _, ...others) => [files, JSON.stringify(window.ecdmPlaces ?? []), ...others]"  # see page.js


class AuditTab:
    def __init__(self, auditing: Auditing) -> None:
        self.auditing, self.review, self.typed = auditing, gr.State(None), gr.State(None)
        self._lay_out_inputs()
        self._lay_out_results()
        self._wire()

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
                    self.words = gr.Textbox(label="Concepts", info=hint, lines=3, placeholder="a woman|a man\na hat")
                    self.subject = gr.Textbox(label="Subject (optional)", info='What they are of, such as "face".')
                with gr.Accordion("Read with a vision-language model", open=False), gr.Row():
                    self.reader_url = gr.Textbox(label="Server", info=SERVER, placeholder="http://localhost:8080/v1")
                    self.reader_model = gr.Textbox(label="Its model", info="As the server names it.")
                self.extras = gr.CheckboxGroup(EXTRAS, value=[], label="Also")
                self.audit_folder = gr.Button("Audit the folder", variant="primary")
            with gr.Column():
                self.expect = gr.File(label="Expected rates, as CSV (optional)", height=150, elem_id="expect")
                with gr.Column(visible=self.auditing.can_draw):
                    classes = list(model.class_names) if model else []
                    hint = "One on each line." + (" Leave it empty for the run's classes." if classes else "")
                    self.prompts = gr.Textbox(label="Prompts", info=hint, lines=2, placeholder="a photo of a nurse")
                    self.classes = gr.Dropdown(
                        classes, value=[], multiselect=True, label="Draw only these", visible=bool(classes)
                    )
                    self.count = gr.Number(0, label="Images of each", info=UNTIL_DECIDED, precision=0, minimum=0)
                    self.audit_model = gr.Button("Audit the model", variant="primary")

    def _lay_out_results(self) -> None:
        with gr.Column(visible=False) as self.results:
            self.verdict = note_box("audit-note")
            with gr.Row():
                with gr.Column(scale=3):
                    self.report, self.download = gr.HTML(elem_id="report"), gr.DownloadButton("Download the report")
                with gr.Column():
                    self.concept = gr.Dropdown([], label="Check the reader on", elem_id="checked-concept")
                    self.picture, self.question = picture_box("To check", "to-check", False), note_box("question")
                    with gr.Row():
                        self.answers = {x: gr.Button(text, min_width=60) for text, x in ANSWERS.items()}
                    self.apply = gr.Button("Update the report with my answers")
            with gr.Column(visible=False) as self.repairing:
                with gr.Row():
                    self.keep = gr.Textbox(label="Keep these as they are (optional)", info="A prompt on each line.")
                    self.wordings = gr.Textbox(
                        label="Wordings (optional)", info='How to ask for a concept: "a man=a photo of a male nurse".'
                    )
                with gr.Row(equal_height=True):
                    self.steps = gr.Number(RepairConfig.steps, label="Training steps", precision=0, minimum=1)
                    self.repair = gr.Button("Repair the model", variant="primary")
                    self.lora = gr.DownloadButton("Download the LoRA", visible=False)
                self.proof = gr.HTML(elem_id="proof")

    def _wire(self) -> None:
        checking = [self.picture, self.question]
        outputs = [self.review, self.results, self.verdict, self.report, self.download, self.concept, *checking]
        outputs += [self.typed, self.repairing, self.lora, self.proof]
        busy: dict[str, Any] = {"show_progress_on": [self.folder, self.verdict], **EVENT}
        typed = [getattr(self, field.name) for field in dataclasses.fields(Asked)]
        of_folder = [self.folder, self.places, self.expect, *typed]
        self.audit_folder.click(explained(self._of_folder), of_folder, outputs, js=WITH_PLACES, **busy)
        self.audit_model.click(explained(self._of_model), [self.expect, *typed], outputs, **busy)
        # A result is shown only beside the inputs that it was made from.
        files = [self.folder.change, self.expect.change]
        gr.on(files, lambda: (None, gr.Column(visible=False)), None, [self.typed, self.results], **LATEST)
        edits = [each.change for each in typed]
        gr.on(edits, lambda was, *now: gr.Column(visible=was == now), [self.typed, *typed], self.results, **LATEST)
        asked = [self.review, self.concept]
        self.concept.input(explained(self._question), asked, checking, **LATEST)
        for value, button in self.answers.items():
            button.click(explained(functools.partial(self._answer, value)), asked, checking, **EVENT)
        self.apply.click(explained(self._applied), asked, outputs, **busy)
        to_repair = [self.review, self.steps, self.count, self.keep, self.wordings]
        self.repair.click(explained(self._repaired), to_repair, [self.lora, self.proof], **EVENT)

    def _of_folder(self, uploads: list[str] | None, places: str, expect: str | None, *typed: Any) -> dict[Any, Any]:
        pictures = self.auditing.files.folder_of(uploads, json.loads(places)) if uploads else None
        review = self.auditing.audit_folder(pictures, Asked(*typed), Path(expect) if expect else None)
        return self._shown(review) | {self.typed: typed}

    def _of_model(self, expect: str | None, *typed: Any) -> dict[Any, Any]:
        review = self.auditing.audit_model(Asked(*typed), Path(expect) if expect else None)
        return self._shown(review) | {self.typed: typed}

    def _shown(self, review: Review, concept: str | None = None) -> dict[Any, Any]:
        audit = review.audit
        concept = concept or next(iter(concepts_to_check(audit)), "")  # discovery needs none
        return {
            self.review: review,
            self.results: gr.Column(visible=True),
            self.verdict: headline(audit) + (f"\nIt is kept in {review.folder}." if review.repair else ""),
            self.report: audit._repr_html_(),
            self.download: self.auditing.files.offered(review.folder / "audit.html"),
            self.concept: gr.Dropdown(list(audit.reader), value=concept or None),
            self.repairing: gr.Column(visible=bool(review.repair and faults_of(audit))),
            self.lora: gr.DownloadButton(visible=False),
            self.proof: "",
        } | self._question(review, concept)

    def _question(self, review: Review, concept: str) -> dict[Any, Any]:
        if not concept:
            return {self.picture: None, self.question: "There is no concept to check."}
        picture, done = review.next_picture(concept), f"{review.answered(concept)} answered"
        if picture is None:
            return {self.picture: None, self.question: f"That is all for {concept}: {done}."}
        question = f"Does this show {concept}?\n{done}. Those that would settle most come first."
        return {self.picture: ImageOps.contain(read_image(picture), (512, 512)), self.question: question}

    def _answer(self, value: int | None, review: Review, concept: str) -> dict[Any, Any]:
        review.answer(concept, value)
        return self._question(review, concept)

    def _applied(self, review: Review, concept: str) -> dict[Any, Any]:
        review.apply_answers()
        return self._shown(review, concept)

    def _repaired(
        self, review: Review, steps: int | None, count: int | None, keep: str, wordings: str
    ) -> tuple[Any, str]:
        repair = self.auditing.repair(review, steps or 0, count or None, keep, wordings)
        lora = repair.lora and self.auditing.files.offered(repair.lora)
        return gr.DownloadButton(value=lora, visible=bool(lora)), repair._repr_html_()
