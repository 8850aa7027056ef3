"""Do generated images show the concepts asked for? Each is given a held-out image's vector, and read by the judge."""

import numpy as np
from worlds import command_line, report

from ecdm_jax.tasks.concepts import Instruction
from ecdm_jax.tasks.drawing import Painter


def main() -> None:
    world, count, split = command_line(__doc__, count=128)
    trained, asked = world.trained, world.held_out(count, split)
    painter = Painter.of(trained, trained.sampling(), seed=0)
    drawn = painter.pictures(painter.from_concepts(trained, asked.truth.astype(np.float32), np.arange(count)))
    prompted = painter.from_prompts([Instruction.of(trained, name).text(trained) for name in asked.classes])
    report("the judge on the real images", **asked.agreement(world.judge(asked.images)))
    report("look up the class", **asked.agreement(asked.usual))
    report("the class prompt", **asked.agreement(world.judge(prompted)))
    report("ecdm", **asked.agreement(world.judge(drawn)))


if __name__ == "__main__":
    main()
