"""One module for each command, with a dataclass `Arguments` and `run(arguments)`, which returns the exit status.

Only the module of the chosen command is imported, and none imports JAX before it has checked its arguments.
"""

COMMANDS = {
    "audit": "measure how often concepts appear in a generator's images, and list those that it gets wrong",
    "compare": "rank checkpoints, LoRAs or folders by what you expect, or by how well they follow their prompts",
    "repair": "train a LoRA that mends an audit's findings, and audit the result",
    "interpret": "read which concepts each image shows",
    "check": "report on a config's images and labels, before you train",
    "train": "learn concepts on a frozen Stable Diffusion, or train an ECBM classifier",
    "concepts": "print how likely each concept is in a class",
    "generate": "draw images of a class, and list the concepts of each",
    "debug": "flag the concepts in an image that are unlikely for its class",
    "intervene": "edit images: change some concepts, and keep the rest",
    "impute": "fill in the masked part of images (inpainting)",
    "predict": "with an ECBM run: predict the concepts and the class of images",
    "evaluate": "score a run on its test split",
    "reproduce": "train on CUB, run every job, and write one report with our figures beside the paper's",
    "export": "copy a run to share it, without its log and labels, or the images that an older one holds",
    "serve": "audit images, or use a run, on a local page in your browser",
    "convert": "convert pickled weights (.ckpt, .bin, .pt) to safetensors",
    "fetch-inception": "download the Inception weights that FID needs",
}
