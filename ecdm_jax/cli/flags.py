"""The flags that several commands share."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from ecdm_jax.errors import PRECISIONS

MANY: dict[str, Any] = {"action": "append", "default": []}
FLAGS: dict[str, dict[str, Any]] = {
    "--run": dict(type=Path, help="the folder that train wrote (default: the newest under runs/)"),
    "--backbone": dict(metavar="ID_OR_DIR", help="where the run's Stable Diffusion is now, if it has moved"),
    "--backbone-lora": dict(
        **MANY, metavar="FILE[:SCALE]", help="merge this LoRA into the backbone, in place of those used in training"
    ),
    "--encoder": dict(
        **MANY,
        metavar="ID_OR_DIR",
        help="read with this SigLIP 2 or DINOv2 model; with a run, where its encoder is now",
    ),
    "--network": dict(
        **MANY, metavar="MODULE:CLASS", help="allow importing the custom network that the run was trained with"
    ),
    "--preset": dict(choices=["paper"], help="use the paper's method in place of our defaults"),
    "--batch-size": dict(type=int, metavar="N", help="images to process at once; lower it if memory runs out"),
    "--precision": dict(
        choices=PRECISIONS, help="of the frozen networks (default: the run's, or what suits the device)"
    ),
    "--concept": dict(
        **MANY, metavar="TEXT", help='a concept in words, which needs no run; "a|b" means at most one of a and b'
    ),
    "--concept-file": dict(type=Path, metavar="FILE", help="a text file with a concept on each line"),
    "--labels": dict(
        **MANY, type=Path, metavar="CSV", help="a table of a few labelled pictures, which improves on the words"
    ),
    "--subject": dict(
        metavar="NOUN", help='what the pictures are of, such as "face"; pictures of other things are skipped'
    ),
    "--json": dict(action="store_true", help="print JSON on stdout, in place of tables"),
    "--class": dict(
        dest="class_name", metavar="NAME", help="the class (default: all classes, as common as they were in training)"
    ),
    "--prompt": dict(metavar="TEXT", help="free text in place of --class"),
    "--set": dict(
        dest="settings",
        **MANY,
        metavar='"NAME=VALUE"',
        help="set a concept, from 0 (absent) to 1 (present); may be repeated",
    ),
    "--out": dict(type=Path, metavar="DIR", help="the folder for the results (default: outputs/COMMAND)"),
    "--count": dict(type=int, default=4, metavar="N", help="images to draw (default: %(default)s)"),
    "--seed": dict(type=int, default=0, metavar="S", help="the random seed (default: 0)"),
    "--steps": dict(type=int, metavar="N", help="denoising steps (default: the run's)"),
    "--guidance": dict(type=float, metavar="W", help="the classifier-free guidance scale (default: the run's)"),
    "--sampler": dict(choices=["dpm++", "ddim"], help="DPM-Solver++ or DDIM (default: the run's)"),
    "--model": dict(
        metavar="ID_DIR_OR_FILE", help="the Stable Diffusion model to inspect (default: the run's backbone)"
    ),
    "--lora": dict(**MANY, metavar="FILE[:SCALE]", help="merge a LoRA into the inspected model"),
    "--embedding": dict(**MANY, metavar="FILE", help="add a textual-inversion embedding to the inspected model"),
    "--model-config": dict(
        metavar="ID_OR_DIR", help="for a single-file --model: a model with the same configs and tokenizer"
    ),
    "--prediction-type": dict(
        choices=["epsilon", "v_prediction"], help="what the inspected model predicts (default: as its files say)"
    ),
    "--clip-skip": dict(
        type=int,
        metavar="N",
        help="read the text encoder's Nth layer from the last (default: as the LoRA's header says)",
    ),
    "--heat-maps": dict(action="store_true", help="also show where in the image the evidence for each concept lies"),
    "--method": dict(
        metavar="NAME", help="calibrated (default) reads what the image shows; matching, what the model used to draw it"
    ),
    "--null-text-steps": dict(
        type=int, metavar="N", help="with --method matching: null-text optimisation steps at each timestep"
    ),
    "--prompt-template": dict(
        metavar="TEXT", help='the inspected model\'s prompt, with {} for the class: "sks style, {}"'
    ),
    "--negative-prompt": dict(default="", metavar="TEXT", help="the inspected model's negative prompt"),
    "--distributed": dict(action="store_true", help="share the work with the other hosts of a SLURM job or a TPU pod"),
    "--coordinator": dict(
        metavar="HOST:PORT", help="without SLURM: the first host's address. Needs --hosts and --host-index"
    ),
    "--hosts": dict(type=int, metavar="N", help="how many hosts there are"),
    "--host-index": dict(type=int, metavar="I", help="which of the hosts this is, from 0"),
}
RUN = "--run --backbone --backbone-lora --encoder --network --preset --batch-size --precision"
HOSTS = "--distributed --coordinator --hosts --host-index"
WORDS = "--concept --concept-file --labels --subject"
SAMPLING = "--seed --steps --guidance"
MODEL = "--model --lora --embedding --model-config --prediction-type --clip-skip"
METHOD = "--method --null-text-steps"
PROMPTS = "--prompt-template --negative-prompt"


def add_flags(parser: ArgumentParser, flags: str) -> None:
    for flag in flags.split():
        parser.add_argument(flag, **FLAGS[flag])


def add_images(parser: ArgumentParser, required: bool) -> None:
    parser.add_argument("images", nargs="+" if required else "*", type=Path, metavar="IMAGE_OR_DIR")


def keywords(arguments: Namespace, flags: str) -> dict[str, Any]:
    """The values of these flags, as keyword arguments of a method of `ECDM`. Those that were left out are skipped."""
    names = (FLAGS.get(flag, {}).get("dest", flag[2:].replace("-", "_")) for flag in flags.split())
    return {name: vars(arguments)[name] for name in names if vars(arguments)[name] is not None}


def changed_flags(arguments: Namespace) -> set[str]:
    """The flags that do not have their default value."""
    spellings = {"class_name": "class", "classes": "class"}
    given = {name: value for name, value in vars(arguments).items() if name not in ("command", "images")}
    changed = (name for name, value in given.items() if value != arguments.parser.get_default(name))
    return {"--" + spellings.get(name, name).replace("_", "-") for name in changed}
