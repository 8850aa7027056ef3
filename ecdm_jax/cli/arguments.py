"""The commands and their flags."""

import argparse
from pathlib import Path
from typing import Any, NoReturn

from ecdm_jax.errors import InputError

FLAGS: dict[str, dict[str, Any]] = {
    "--run": dict(type=Path, help="the run folder (default: the newest under runs/)"),
    "--backbone": dict(metavar="ID_OR_DIR", help="where the run's backbone is now, if it has moved"),
    "--network": dict(action="append", default=[], metavar="MODULE:CLASS", help="let the run import this network"),
    "--preset": dict(choices=["paper"], help="undo every departure from the paper"),
    "--batch-size": dict(type=int, metavar="N", help="images to process at once"),
    "--json": dict(action="store_true", help="print one JSON document on stdout"),
    "--class": dict(dest="class_name", metavar="NAME", help="the class (default: all, in their training shares)"),
    "--prompt": dict(metavar="TEXT", help="free text in place of --class"),
    "--set": dict(dest="settings", action="append", default=[], metavar='"NAME=VALUE"', help="fix a concept, 0 to 1"),
    "--out": dict(type=Path, metavar="DIR", help="where pictures go (default: outputs/COMMAND)"),
    "--count": dict(type=int, default=4, metavar="N", help="images to draw (default: %(default)s)"),
    "--seed": dict(type=int, default=0, metavar="S", help="of the noise (default: 0)"),
    "--steps": dict(type=int, metavar="N", help="sampler steps (default: the run's)"),
    "--guidance": dict(type=float, metavar="W", help="classifier-free guidance (default: the run's)"),
    "--eta": dict(type=float, help="DDIM's share of fresh noise, 0 to 1"),
    "--height": dict(type=int, metavar="PX", help="default: the training size"),
    "--width": dict(type=int, metavar="PX", help="default: the height"),
    "--rounds": dict(type=int, default=1, metavar="N", help="alternate between concepts and image N times"),
    "--model": dict(metavar="ID_OR_DIR", help="the model under inspection (default: the run's backbone)"),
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
}
RUN = "--run --backbone --network --preset --batch-size --json"
SAMPLER = "--out --seed --steps --guidance"
INSPECT = "--model --method --null-text-steps --count"
PROMPTS = "--prompt-template --negative-prompt"

# command: (what it does, how many images it takes, its flags)
JOBS = {
    "concepts": ("p(c | y): the concepts of a class, given any that are set", None, "--class --prompt --set"),
    "generate": (
        "draw images, each with the concepts that made it",
        None,
        f"--class --prompt --set --count --height --width --eta --rounds {SAMPLER}",
    ),
    "interpret": ("p(c | x): read the concepts of images", "*", f"--class --prompt {INSPECT} {SAMPLER}"),
    "debug": (
        "flag what images show that their class makes unlikely",
        "*",
        f"--class --prompt --unlikely {INSPECT} {PROMPTS} {SAMPLER}",
    ),
    "intervene": (
        "change concepts in images",
        "*",
        f"--class --prompt --set --mask --strength --sweep --regenerate --from --worst {SAMPLER}",
    ),
    "impute": ("fill the masked part of images", "+", f"--mask --class --prompt --set {SAMPLER}"),
    "audit": ("list the concepts that a model gets wrong", None, f"--adherence {INSPECT} {PROMPTS} {SAMPLER}"),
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
        command.add_argument("--config", metavar="FILE_OR_NAME", help="a file, or demo, folder, cub, awa2, celeba_hq")
        command.add_argument("--preset", **FLAGS["--preset"])
        if name == "train":
            command.add_argument("--out", type=Path, metavar="RUN", help="the run folder (default: runs/CONFIG)")
        else:
            command.add_argument("--json", **FLAGS["--json"])
        command.set_defaults(usage=command.format_help)
    for name, (summary, images, flags) in JOBS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if images:
            command.add_argument("images", nargs=images, type=Path, metavar="IMAGE_OR_DIR")
        for flag in f"{flags} {RUN}".split():
            command.add_argument(flag, **FLAGS[flag], required=(name, flag) == ("impute", "--mask"))
    audit = commands.choices["audit"]
    audit.add_argument("--class", dest="classes", action="append", metavar="NAME", help="audit only these classes")
    audit.set_defaults(count=32)
    return parser
