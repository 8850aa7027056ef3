"""The trainable half of ECDM: the concept embeddings, D_v and D_uw, with what they keep from the training set."""

from collections.abc import Collection
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Key

from ecdm_jax.backbone.conditioning import Conditioning
from ecdm_jax.concepts import Vocabulary
from ecdm_jax.config import Method
from ecdm_jax.energy import networks
from ecdm_jax.energy.mixture import Mixture
from ecdm_jax.energy.space import ConceptSpace

CODE_WIDTH = 8  # of the narrow code through which the mapping network sees each embedding
POOLED_NETWORK = networks.ResidualMLP()


def mix_embeddings(
    concepts: Float[Array, "*batch concepts"],
    present: Float[Array, "concepts width"],
    absent: Float[Array, "concepts width"],
) -> Float[Array, "*batch concepts width"]:
    """v_k = c_k v_k(+) + (1 - c_k) v_k(-) (Sec. 3.2). Never thresholded: inference differentiates through c."""
    return absent + concepts[..., None] * (present - absent)


class Constants(struct.PyTreeNode):
    """Fixed before training. A run keeps them, so that most commands need neither the data nor the text encoder."""

    subject: Float[Array, "tokens width"]  # the context of the prompt template without a class
    empty: Float[Array, "tokens width"]  # the context of the empty prompt, for guidance
    instructions: Float[Array, "classes width"]  # u = F(y)
    class_shares: Float[Array, " classes"]  # p(y)
    means: Float[Array, " concepts"]  # each concept's rate: the value that stands for "unknown"
    prototypes: Float[Array, "classes prototypes concepts"]  # some training labels, around which c is proposed
    pooled: Float[Array, "2 pooled"] | None = (
        None  # for SDXL: the pooled embeddings of the subject and the empty prompt
    )


class ConceptModel(struct.PyTreeNode):
    params: Any
    constants: Constants
    space: ConceptSpace = struct.field(pytree_node=False)
    method: Method = struct.field(pytree_node=False)
    concept_network: nn.Module = struct.field(pytree_node=False)
    mapping_network: nn.Module = struct.field(pytree_node=False)

    @classmethod
    def assemble(
        cls, params: Any, constants: Constants, vocabulary: Vocabulary, method: Method, trusted: Collection[str]
    ) -> "ConceptModel":
        """`trusted` names the `module:Class` networks that may be imported."""
        modules = (networks.build(name, trusted) for name in (method.concept_network, method.mapping_network))
        return cls(params, constants, ConceptSpace.of(vocabulary, method.use_groups), method, *modules)

    @jax.jit
    def initialised(self, key: Key[Array, ""], texts: Float[Array, "2 concepts width"]) -> "ConceptModel":
        """Fresh parameters. `texts` is F of "… with X" and "… with no X"; what they all share is taken out."""
        concept_key, code_key, mapping_key = jax.random.split(key, 3)
        present, absent = _standardise(texts, texts.mean((0, 1)))
        width = texts.shape[-1]
        params = {
            "present": present,
            "absent": absent,
            "concept_network": self.concept_network.init(concept_key, present[None], self.constants.subject)["params"],
            "code": jax.random.normal(code_key, (width, CODE_WIDTH)),
        }
        if (pooled := self.constants.pooled) is not None:
            pooled_key = jax.random.fold_in(concept_key, 1)
            params["pooled_network"] = POOLED_NETWORK.init(pooled_key, present[None], pooled[:1])["params"]
        codes = self.replace(params=params).codes(self.constants.means[None])
        mapping = self.mapping_network.init(mapping_key, self.constants.instructions[0], codes)["params"]
        return self.replace(params=params | {"mapping_network": mapping})

    @property
    def empty(self) -> Conditioning:
        """Of the empty prompt."""
        pooled = self.constants.pooled
        return Conditioning(self.constants.empty[None], None if pooled is None else pooled[1:])

    @jax.jit
    def conditioning(self, concepts: Float[Array, "batch concepts"]) -> Conditioning:
        """D_c(c). Where the UNet also takes a pooled embedding, a second network corrects the subject's."""
        if self.constants.pooled is None:
            return Conditioning(self.context(concepts))
        embeddings = mix_embeddings(concepts, self.params["present"], self.params["absent"])
        pooled = POOLED_NETWORK.apply({"params": self.params["pooled_network"]}, embeddings, self.constants.pooled[:1])
        return Conditioning(self.context(concepts), jnp.asarray(pooled)[:, 0])

    def context(self, concepts: Float[Array, "batch concepts"]) -> Float[Array, "batch tokens width"]:
        """w = D_c(c) = D_v(v) (Sec. 3.2): what the UNet attends to in place of a prompt."""
        embeddings = mix_embeddings(concepts, self.params["present"], self.params["absent"])
        variables = {"params": self.params["concept_network"]}
        return jnp.asarray(self.concept_network.apply(variables, embeddings, self.constants.subject))

    def codes(self, concepts: Float[Array, "batch concepts"]) -> Float[Array, "batch items code"]:
        """What D_uw sees. The paper gives it w, which at real size is 78,848 numbers for every negative sample."""
        project = self.params["code"] * len(self.params["code"]) ** -0.5
        if self.method.mapping_input == "context":
            return self.context(concepts) @ project
        return mix_embeddings(concepts, self.params["present"] @ project, self.params["absent"] @ project)

    def mapping_energy(
        self, instruction: Float[Array, " width"], concepts: Float[Array, "batch concepts"]
    ) -> Float[Array, " batch"]:
        """E_map(y, c) = D_uw(u, w) (Eq. 8)."""
        return self._mapping("__call__", instruction, concepts)

    @property
    def has_closed_form(self) -> bool:
        return type(self.mapping_network) is networks.MappingMixture and self.method.mapping_input == "embeddings"

    def mixture(self, instruction: Float[Array, " width"]) -> Mixture:
        """The mapping energy of one instruction, where it has a closed form."""
        return Mixture.of(lambda vector: self._mapping("scores", instruction, vector[None])[0], self.space)

    def _mapping(self, method: str, instruction: Array, concepts: Array) -> Array:
        """Class prompts are nearly alike, so u is taken relative to their mean."""
        relative = _standardise(instruction, self.constants.instructions.mean(0))
        variables = {"params": self.params["mapping_network"]}
        return jnp.asarray(self.mapping_network.apply(variables, relative, self.codes(concepts), method=method))


def _standardise(vectors: Array, centre: Array) -> Array:
    return (vectors - centre) * jax.lax.rsqrt(((vectors - centre) ** 2).mean(-1, keepdims=True) + 1e-8)
