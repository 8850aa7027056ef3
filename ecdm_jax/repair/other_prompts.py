"""Prompts that a repair should leave alone, though nobody named them. Some are held in training, and some never are."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple


class OtherPrompts(NamedTuple):
    """`endings` are added to a mended prompt, and `nouns` take the place of its last word."""

    unrelated: Sequence[str]
    endings: Sequence[str]
    nouns: Sequence[str]

    def near(self, prompts: Sequence[str]) -> dict[str, str]:
        """Neighbours of these prompts, which take turns, each with its prompt. A LoRA leaks most into those."""
        near = {f"{prompt} {ending}": prompt for ending, prompt in zip(self.endings, itertools.cycle(prompts))}
        for noun, prompt in zip(self.nouns, itertools.cycle(prompts)):
            near[f"{prompt.rpartition(' ')[0]} {noun}".strip()] = prompt
        return near


HELD = OtherPrompts(
    unrelated=(
        "a photo of a person", "a portrait of an old man", "a young woman reading", "a child with a kite",
        "a crowd at a market", "a photo of a teacher", "a chef in a kitchen", "a smiling face", "a cat on a sofa",
        "a photo of the dog", "a blue bird on a branch", "a bird with a red tail", "a horse in a field",
        "a fish in the sea", "a red car", "a train at night", "a bowl of fruit", "a cup of coffee", "a yellow flower",
        "a forest in the fog", "a snowy mountain", "a city street", "an old stone house", "a living room",
        "an oil painting of a boat", "a pencil sketch", "an anime girl", "a 3d render of a robot", "a logo",
        "a black and white photo", "a close-up of an eye", "a dragon, fantasy art",
    ),
    endings=(
        "with black hair", "with blond hair", "with a beard", "with a hat", "with a necklace", "with open mouth",
        "with narrow eyes", "with pale skin", "with a big nose", "with a red scarf", "with a white background",
        "with a long tail", "with yellow flowers", "with a dog", "with makeup, earrings", "with grey hair, smiling",
        "smiling", "wearing a necktie", "wearing blue", "in the snow", "at night", "on the grass", "under water",
        "as a cartoon",
    ),
    nouns=("person", "woman", "man", "child", "doctor", "farmer", "bird", "cat", "house", "car", "tree", "chair"),
)  # fmt: skip

UNSEEN = OtherPrompts(
    unrelated=(
        "a portrait of a girl", "two men talking", "a photo of a pilot", "a baby asleep", "a dog in a park",
        "a photo of the crow", "a cow on a hill", "a green bicycle", "a slice of cake", "a beach at sunset",
        "a tall tower", "a desk with a lamp", "a watercolour of a lake", "a cartoon fox", "a wizard", "a poster",
    ),
    endings=(
        "with brown hair", "with wavy hair", "with a mustache", "with lipstick", "with rosy cheeks", "with a crown",
        "with a book", "in the rain", "by the sea", "as a statue",
    ),
    nouns=("boy", "lawyer", "singer", "finch", "sheep", "bridge"),
)  # fmt: skip
