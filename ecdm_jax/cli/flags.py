"""The commands and their flags."""

import argparse
from pathlib import Path
from typing import Any, NoReturn

from ecdm_jax.errors import InputError

MANY: dict[str, Any] = {"action": "append", "default": []}
FLAGS: dict[str, dict[str, Any]] = {
    "--run": dict(type=Path, help="the run folder (default: the newest under runs/)"),
    "--backbone": dict(metavar="ID_OR_DIR", help="where the run's backbone is now, if it has moved"),
    "--backbone-lora": dict(
        **MANY, metavar="FILE[:SCALE]", help="merge a LoRA into the backbone, in place of the run's"
    ),
    "--encoder": dict(**MANY, metavar="ID_OR_DIR", help="a SigLIP 2 or DINOv2 model; with a run, where its own is now"),
    "--concept": dict(**MANY, metavar="TEXT", help='read this concept with no run; "a|b" is a group'),
    "--concept-file": dict(type=Path, metavar="FILE", help="a text file with a concept on each line"),
    "--labels": dict(**MANY, type=Path, metavar="CSV", help="a few labelled pictures, which improve on the words"),
    "--subject": dict(metavar="NOUN", help='what the pictures are of, such as "face"; others are set apart'),
    "--network": dict(**MANY, metavar="MODULE:CLASS", help="let the run import this network"),
    "--preset": dict(choices=["paper"], help="undo every departure from the paper"),
    "--batch-size": dict(type=int, metavar="N", help="images to process at once"),
    "--json": dict(action="store_true", help="print one JSON document on stdout"),
    "--class": dict(dest="class_name", metavar="NAME", help="the class (default: all, in their training shares)"),
    "--prompt": dict(metavar="TEXT", help="free text in place of --class"),
    "--set": dict(dest="settings", **MANY, metavar='"NAME=VALUE"', help="fix a concept, 0 to 1"),
    "--out": dict(type=Path, metavar="DIR", help="where pictures go (default: outputs/COMMAND)"),
    "--count": dict(type=int, default=4, metavar="N", help="images to draw (default: %(default)s)"),
    "--seed": dict(type=int, default=0, metavar="S", help="of the noise (default: 0)"),
    "--steps": dict(type=int, metavar="N", help="sampler steps (default: the run's)"),
    "--guidance": dict(type=float, metavar="W", help="classifier-free guidance (default: the run's)"),
    "--eta": dict(type=float, help="DDIM's share of fresh noise, 0 to 1"),
    "--sampler": dict(choices=["dpm++", "ddim"], help="default: the run's"),
    "--height": dict(type=int, metavar="PX", help="default: the training size"),
    "--width": dict(type=int, metavar="PX", help="default: the height"),
    "--rounds": dict(type=int, default=1, metavar="N", help="alternate between concepts and image N times"),
    "--model": dict(metavar="ID_DIR_OR_FILE", help="the model under inspection (default: the run's backbone)"),
    "--lora": dict(**MANY, metavar="FILE[:SCALE]", help="merge a LoRA into that model"),
    "--embedding": dict(**MANY, metavar="FILE", help="add textual-inversion tokens to that model"),
    "--model-config": dict(metavar="ID_OR_DIR", help="for a single file: a model with the same configs and tokenizer"),
    "--heat-maps": dict(action="store_true", help="also show where the evidence for each concept lies"),
    "--pairs": dict(action="store_true", help="also map each concept's probability given each other one"),
    "--method": dict(metavar="NAME", help="calibrated: what the image shows; matching: what the model used"),
    "--null-text-steps": dict(type=int, metavar="N", help="null-text iterations per timestep of --method matching"),
    "--prompt-template": dict(metavar="TEXT", help='the inspected model\'s prompt, such as "sks style, {}"'),
    "--negative-prompt": dict(default="", metavar="TEXT", help="the inspected model's negative prompt"),
    "--unlikely": dict(type=float, metavar="P", help="flag what the class shows less often than this (default: 0.15)"),
    "--mask": dict(type=Path, metavar="MASK.png", help="white marks the part to change"),
    "--strength": dict(type=float, help="0 to 1: how much may change (default: the least that makes the edit take)"),
    "--sweep": dict(metavar="NAME", help="draw a strip with this concept going from 0 to 1"),
    "--regenerate": dict(action=argparse.BooleanOptionalAction, help="draw a fresh image, as the paper does"),
    "--from": dict(dest="audit", type=Path, metavar="AUDIT_DIR", help="correct an audit's worst images"),
    "--worst": dict(type=int, default=4, metavar="N", help="how many of them (default: 4)"),
    "--adherence": dict(action="store_true", help="ask for each concept by name, in place of each class"),
    "--against-seed": dict(type=int, metavar="S", help="another seed for the --against model (default: the same)"),
    "--verify": dict(type=Path, metavar="CSV", help="score the reader on images that you have checked"),
    "--fail-on-findings": dict(action="store_true", help="exit 1 if there is any finding"),
    "--judge": dict(metavar="ID_OR_DIR", help="the judges' ResNet (default: ResNet-101; under 128 px, builtin:small)"),
    "--features": dict(choices=["inception", "judge"], help="for the distances (default: inception, once fetched)"),
    "--data.path": dict(
        dest="data_path", type=Path, metavar="PATH", help="where the run's data is now, if it has moved"
    ),
    "--port": dict(type=int, help="on 127.0.0.1 (default: the first free one from 7860)"),
    "--distributed": dict(action="store_true", help="share the work with the other hosts of a SLURM job or a TPU pod"),
    "--coordinator": dict(metavar="HOST:PORT", help="or name the first host yourself, with the next two flags"),
    "--hosts": dict(type=int, metavar="N", help="how many hosts there are"),
    "--host-index": dict(type=int, metavar="I", help="which of them this is, from 0"),
}
RUN = "--run --backbone --backbone-lora --encoder --network --preset --batch-size"
HOSTS = "--distributed --coordinator --hosts --host-index"
WORDS = "--concept --concept-file --labels --subject"
SAMPLER = "--out --seed --steps --guidance"
INSPECT = "--model --lora --embedding --model-config --method --null-text-steps --count"
PROMPTS = "--prompt-template --negative-prompt"

# command: (what it does, how many images it takes, its flags)
JOBS = {
    "concepts": (
        "p(c | y): the concepts of a class, given any that are set",
        None,
        "--class --prompt --set --pairs --out",
    ),
    "generate": (
        "draw images, each with the concepts that made it",
        None,
        f"--class --prompt --set --count --height --width --eta --sampler --rounds {SAMPLER}",
    ),
    "interpret": (
        "p(c | x): read the concepts of images",
        "*",
        f"{WORDS} --class --prompt --heat-maps {INSPECT} {SAMPLER}",
    ),
    "debug": (
        "flag what images show that their class makes unlikely",
        "*",
        f"--class --prompt --unlikely --heat-maps {INSPECT} {PROMPTS} {SAMPLER}",
    ),
    "intervene": (
        "change concepts in images",
        "*",
        f"--class --prompt --set --mask --strength --sweep --regenerate --from --worst {SAMPLER}",
    ),
    "impute": ("fill the masked part of images", "+", f"--mask --class --prompt --set {SAMPLER}"),
    "audit": (
        "list the concepts that a model gets wrong",
        None,
        f"{WORDS} --adherence --against-seed --verify --fail-on-findings {INSPECT} {PROMPTS} {SAMPLER} {HOSTS}",
    ),
    "predict": ("with an ECBM run: the concepts and the class of images", "+", "--set"),
    "evaluate": ("score a run on its test split", None, f"--judge --features --data.path --sampler {SAMPLER} {HOSTS}"),
    "serve": ("open a local page over a run", None, "--port"),
}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="ecdm", description="Named concepts on a frozen Stable Diffusion.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in (("train", "learn concepts from labelled images"), ("check", "report on a config's data")):
        command = commands.add_parser(name, help=summary, description=summary, add_help=False)
        command.add_argument(
            "--config", metavar="FILE_OR_NAME", help="a file, or a packaged one: demo, folder, cub, ecbm_demo…"
        )
        command.add_argument("--preset", **FLAGS["--preset"])
        if name == "train":
            command.add_argument("--out", type=Path, metavar="RUN", help="the run folder (default: runs/CONFIG)")
            for flag in HOSTS.split():
                command.add_argument(flag, **FLAGS[flag])
        else:
            command.add_argument("--json", **FLAGS["--json"])
            command.add_argument(
                "--device", action="store_true", help="also time a few steps, and measure their memory"
            )
        command.set_defaults(usage=command.format_help)
    for name, (summary, images, flags) in JOBS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if images:
            command.add_argument("images", nargs=images, type=Path, metavar="IMAGE_OR_DIR")
        for flag in f"{flags} {RUN} {'--json' * (name != 'serve')}".split():
            command.add_argument(flag, **FLAGS[flag], required=(name, flag) == ("impute", "--mask"))
    audit = commands.choices["audit"]
    audit.add_argument("--class", dest="classes", **MANY, metavar="NAME", help="audit only these classes")
    audit.add_argument("--against", metavar="MODEL", help="list what differs from this model, on the same seeds")
    audit.add_argument("--images", type=Path, metavar="DIR", help="audit these, in a sub-folder for each class")
    audit.set_defaults(count=32)
    evaluate = commands.choices["evaluate"]
    evaluate.add_argument(
        "--count", type=int, metavar="N", help="images for each method (default: 192, or the paper's)"
    )
    evaluate.add_argument("--against", type=Path, metavar="RUN", help="compare with another run on the same data")
    evaluate.add_argument("--images", dest="folders", **MANY, metavar="NAME=DIR", help="add a row for other pictures")
    fetch = commands.add_parser("fetch-inception", help="get the weights that FID needs")
    fetch.add_argument("file", nargs="?", type=Path, help="a copy of the official file (default: download it)")
    return parser


def changed_flags(arguments: argparse.Namespace) -> set[str]:
    """The flags of `interpret` or `audit` that do not have their default value."""
    defaults = vars(build_parser().parse_args([arguments.command]))
    spellings = {"class_name": "class", "classes": "class"}
    changed = (name for name, value in vars(arguments).items() if value != defaults[name])
    flags = {"--" + spellings.get(name, name).replace("_", "-") for name in changed}
    return flags - {"--images"} if arguments.command == "interpret" else flags
