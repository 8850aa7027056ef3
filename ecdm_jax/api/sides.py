"""The two sides of an audit, from what `ECDM.audit` or `Reader.audit` was given."""

from collections.abc import Callable
from pathlib import Path

from ecdm_jax.audit.auditor import Auditable
from ecdm_jax.audit.functions import Draw, Function
from ecdm_jax.config import Model
from ecdm_jax.config.auditing import ModelAuditOptions
from ecdm_jax.tasks.inspected import InspectedModel


def sides_of(
    audited: Path | Draw | InspectedModel,
    options: ModelAuditOptions,
    open_model: Callable[[str | Model], InspectedModel],
    batch_size: int | None,
) -> tuple[Auditable, Auditable | None]:
    """`open_model` opens the model to compare with."""

    def seeded(source: str | Path | Draw | InspectedModel, seed: int) -> Auditable:
        if isinstance(source, InspectedModel):
            return source.seeded(seed)
        if callable(source):
            return Function(source, seed, 1 if batch_size is None else batch_size)
        return Path(source)

    other = options.against_images
    if options.against is not None:
        other = options.against if callable(options.against) else open_model(options.against)
    their_seed = options.seed if options.against_seed is None else options.against_seed
    return seeded(audited, options.seed), None if other is None else seeded(other, their_seed)
