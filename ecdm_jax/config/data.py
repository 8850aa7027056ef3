"""The data sets, and the prompts that go with them."""

import itertools
import re
from dataclasses import dataclass
from typing import ClassVar, Literal

from ecdm_jax.errors import InputError, require_range

PLACEHOLDER = re.compile(r"\{(?:class|name)?\}")


def fill_template(template: str, name: str) -> str:
    """Put a class name in a prompt template. With an empty name, the template's subject is left."""
    if not PLACEHOLDER.search(template):
        raise InputError(f"The prompt template {template!r} needs a {{}} where the class name goes.")
    return " ".join(PLACEHOLDER.sub(lambda _: name.replace("_", " "), template).split())


def concept_prompt(subject: str, concept: str, present: bool = True) -> str:
    return f"{subject} {'with' if present else 'with no'} {concept.replace('_', ' ')}"


@dataclass(frozen=True)
class Data:
    """Labelled images."""

    source: ClassVar[str]
    prompt_template: str = "a photo of {}"
    """The prompt for a class, with {} where its name goes. The rest should describe what all images show."""
    image_size: int | None = None
    """Side of the square training images. None takes the backbone's own."""
    calibration_share: float = 0.15
    """The share of images held out to calibrate the reader, unless the data names that split."""
    test_share: float = 0.15
    """The share of images held out for testing, unless the data names that split."""
    seed: int = 0
    """Decides which images are held out."""

    def __post_init__(self) -> None:
        fill_template(self.prompt_template, "")
        require_range(self, 0, 0.45, "calibration_share", "test_share")
        require_range(self, 0, 2**31 - 1, "seed")


@dataclass(frozen=True)
class Sketchbirds(Data):
    """Drawn birds whose true p(c | y) is known."""

    source = "sketchbirds"
    prompt_template: str = "a photo of the bird {}"
    count: int = 5600
    calibration_share: float = 0.1
    test_share: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range(self, 8, 1_000_000, "count")


class WithWords(Data):
    """Images whose concepts may be given as words. Each kind has these fields, in a place of its own."""

    concept: tuple[str, ...]
    subject: str | None
    encoder: tuple[str, ...]

    @property
    def subject_noun(self) -> str | None:
        """The subject, or else the template's noun: "chair", for "a photo of the chair {}"."""
        noun = re.fullmatch(r"an? \w+ of (?:the|an?) (\w+(?: \w+)?)", fill_template(self.prompt_template, "").lower())
        return (self.subject or "").strip() or (noun[1].removesuffix(" with") if noun else None)


@dataclass(frozen=True)
class Folder(WithWords):
    """Your own images and a table of labels."""

    source = "folder"
    path: str | None = None
    """The image folder, an archive of it, or the table in it."""
    image_column: str | None = None
    """The column of file names, if it has an unusual name."""
    class_column: str | None = None
    """The column of classes, if it has an unusual name."""
    concept_columns: tuple[str, ...] = ()
    """Use just these columns as concepts. By default, every column that can be one."""
    exclusive: tuple[str, ...] = ()
    """Yes/no columns of which exactly one holds, as "red crown,black crown". One such list for each group."""
    group_by: str | None = None
    """A column that names the object in the photo. One object's photos stay in one split."""
    concept: tuple[str, ...] = ()
    """Concepts as words, such as "a hat" or the group "oak|steel". A model labels the images, where no table does."""
    subject: str | None = None
    """What the images are of, for those words. By default, the noun in the prompt template."""
    encoder: tuple[str, ...] = ()
    """The SigLIP 2 or DINOv2 model that labels them, as a hub id or a folder."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.concept and (self.concept_columns or self.exclusive):
            raise InputError(
                "`data.concept` names the concepts: leave out `data.concept_columns` and `data.exclusive`."
            )


@dataclass(frozen=True)
class Drawn(WithWords):
    """Images that the backbone draws itself, with the concepts asked for in words."""

    source = "drawn"
    prompt_template: str = "{}"
    """What all the prompts have around their class's name. By default, the words that they share."""
    prompts: tuple[str, ...] = ()
    """What to draw. If there are several, each is a class."""
    concept: tuple[str, ...] = ()
    """What to ask for in some of the images, such as "a hat" or the group "oak|steel"."""
    subject: str | None = None
    """What the images are of. By default, the noun that the prompts share, if there is one."""
    encoder: tuple[str, ...] = ()
    """The SigLIP 2 or DINOv2 model that labels them, as a hub id or a folder."""
    count: int = 800
    """Images to draw, over all prompts."""
    wording: tuple[str, ...] = ()
    """A prompt that makes the backbone draw a concept, as "NAME=TEXT", in place of ours. It may hold {prompt}."""
    path: str | None = None
    """Where the images are kept. By default, in RUN/images."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range(self, 8 * max(len(self.prompts), 1), 1_000_000, "count")
        if any(not prompt.strip() or PLACEHOLDER.search(prompt) for prompt in self.prompts):
            raise InputError("`data.prompts` are whole prompts: none may be empty, or hold {}.")

    @property
    def template(self) -> str:
        """The given one, or else the words that all prompts start with."""
        if self.prompt_template != "{}" or not self.prompts:
            return self.prompt_template
        if len(self.prompts) == 1:
            return f"{self.prompts[0]} {{}}"
        columns = zip(*(prompt.split()[:-1] for prompt in self.prompts), strict=False)
        shared = itertools.takewhile(lambda words: len(set(words)) == 1, columns)
        return " ".join([*(words[0] for words in shared), "{}"])

    @property
    def classes(self) -> dict[str, str]:
        """Each prompt's class: what it has in the template's place. A single prompt needs none."""
        start, end = (re.escape(part.strip()) for part in PLACEHOLDER.split(self.template, maxsplit=1))
        names = {}
        for prompt in self.prompts if len(self.prompts) > 1 else ():
            if not (found := re.fullmatch(f"{start} ?(.+?) ?{end}", " ".join(prompt.split()))):
                raise InputError(f"The prompt {prompt!r} does not fit `data.prompt_template`, {self.template!r}.")
            names[prompt] = found[1]
        return names


@dataclass(frozen=True)
class Published(Data):
    """A data set of the paper."""

    path: str | None = None
    """The official archive, or the folder that it unpacks to."""
    all_classes: bool = False
    """Every class, in place of the paper's selection."""
    all_concepts: bool = False
    """Every attribute, in place of the paper's selection."""


@dataclass(frozen=True)
class CUB(Published):
    """CUB-200-2011: by default the paper's 20 species and 112 concepts."""

    source = "cub"
    prompt_template: str = "a photo of the bird {}"
    labels: Literal["class", "image"] = "class"
    """One concept vector for each class, as in the paper, or each image's own."""


@dataclass(frozen=True)
class AWA2(Published):
    """Animals with Attributes 2: by default the paper's 24 animals, and 45 visible attributes."""

    source = "awa2"
    prompt_template: str = "a photo of the animal {}"


@dataclass(frozen=True)
class CelebAHQ(Published):
    """CelebA-HQ: by default the paper's 8 attributes, and its 6 combinations of them as classes."""

    source = "celeba_hq"
    prompt_template: str = "a photo of the face {}"
    all_classes: bool = False
    """Also train on the faces that fit none of the six classes, as the class "other"."""


FromFiles = Folder | Drawn | Published  # the data sets that have a `path`
SOURCES = {kind.source: kind for kind in (Sketchbirds, Folder, Drawn, CUB, AWA2, CelebAHQ)}
