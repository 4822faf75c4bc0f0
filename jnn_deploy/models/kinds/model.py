"""OWL-ViT from transformers, as the graphs of the `regions` method."""

import io
import json
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Annotated

import msgspec
import numpy as np
import torch
import torch.nn.functional as F
from msgspec.structs import replace
from torch import Tensor

from jnn_deploy.bundle import manifest
from jnn_deploy.bundle.manifest import Fraction, Manifest
from jnn_deploy.errors import JnnError
from jnn_deploy.geometry.rows import WIDTH
from jnn_deploy.imaging.inputs import ImageInput
from jnn_deploy.methods.regions import vocabulary
from jnn_deploy.methods.regions.spec import BEST, UNLIKE, RegionsSpec
from jnn_deploy.models import pretrained
from jnn_deploy.models.base import Model, Setting, Signature, Stages, State
from jnn_deploy.models.kinds import arithmetic

if TYPE_CHECKING:
    from transformers import OwlViTForObjectDetection, PreTrainedTokenizerBase

_MEAN = (0.48145466, 0.4578275, 0.40821073)  # CLIP's, for each channel
_STD = (0.26862954, 0.26130258, 0.27577711)
_ASPECT_RATIOS = (4 / 3, 16 / 9)  # beside a square, with `oblong`


class KindsSettings(msgspec.Struct, forbid_unknown_fields=True):
    size: Annotated[int, msgspec.Meta(ge=64, le=1536, multiple_of=32)] = 768
    oblong: bool = False  # the input follows the frame's shape, with about as many regions or fewer
    conf: Fraction = 0.5


class Kinds(Model[KindsSettings], Stages):
    family = "kinds"
    Settings = KindsSettings
    method = "regions"
    one_pass = False
    faster = ("int8", "bf16", "fp16")
    tracing_sizes = MappingProxyType({"regions": 11})
    nouns: Tensor  # [depth, nouns]: the vector of each of `vocabulary.nouns`
    mean: Tensor  # [1, depth]: the vector of an average region
    kernel: Tensor  # the patch embedding, as a matrix
    pixel_mean: Tensor  # for each value of a patch
    pixel_std: Tensor

    def __init__(
        self,
        settings: KindsSettings,
        network: "OwlViTForObjectDetection | None" = None,
        tokenizer: "PreTrainedTokenizerBase | None" = None,
    ) -> None:
        super().__init__()
        if network is None or tokenizer is None:
            raise JnnError("kinds is not trained here", "run jnn-export kinds")
        self.settings = settings
        self.network = network.eval()
        self._tokenizer = tokenizer
        self._patch = network.owlvit.vision_model.embeddings.patch_embedding.kernel_size[0]
        self._tokens = network.owlvit.text_model.config.max_position_embeddings
        self._depth = network.owlvit.text_model.config.hidden_size
        self.frame_input = ImageInput("frames", _input_sizes(settings, self._patch))
        self.query_inputs = (self.frame_input,)
        files = resources.files(__package__)
        self.head = json.loads((files / "head.json").read_text("utf-8"))
        self._noun_names = vocabulary.nouns()
        self._register_constants()

    def _register_constants(self) -> None:
        mean = self.head["mean"]
        if len(mean) != self._depth:  # it was fitted for another OWL-ViT
            mean = [0.0] * self._depth
        self.register_buffer("mean", torch.tensor([mean]), persistent=False)
        kernel = self.network.owlvit.vision_model.embeddings.patch_embedding.weight.detach()
        matrix = kernel.permute(2, 3, 1, 0).flatten(0, 2).clone()
        self.register_buffer("kernel", matrix, persistent=False)
        for name, channels in (("pixel_mean", _MEAN), ("pixel_std", _STD)):
            values = 255 * torch.tensor(channels).repeat(self._patch**2)
            self.register_buffer(name, values, persistent=False)
        self.register_buffer("nouns", self._noun_vectors().T.contiguous(), persistent=False)

    @classmethod
    def read_settings(cls, state: State) -> dict[str, Setting] | None:
        return None

    @classmethod
    def from_folder(cls, folder: Path, given: Mapping[str, Setting]) -> "Kinds | None":
        if not pretrained.holds(folder, "owlvit"):
            return None
        settings = cls.checked(given)
        network = pretrained.load_network(folder, "OwlViTForObjectDetection")
        tokenizer = pretrained.load(folder, "AutoTokenizer")
        if len(tokenizer) < 256:
            raise JnnError(f"{folder} lacks its tokenizer", "give the whole of the model")
        return cls(settings, network, tokenizer)

    def manifest(self) -> Manifest:
        fields = {"patch": self._patch, "tokens": self._tokens, **self.head["weights"]}
        spec = msgspec.convert(fields, RegionsSpec)
        return replace(super().manifest(), spec=msgspec.to_builtins(spec))

    def assets(self) -> dict[str, tuple[str, bytes]]:
        tokenizer = self._tokenizer.backend_tokenizer.to_str().encode()
        vectors = io.BytesIO()
        np.savez(vectors, nouns=self.nouns.cpu().numpy(), mean=self.mean[0].cpu().numpy())
        return {
            "tokenizer": (".json", tokenizer),
            "nouns": (".txt", "\n".join(self._noun_names).encode()),
            # An index keeps no products with the nouns, and works them out again from these.
            "vectors": (".npz", vectors.getvalue()),
        }

    def split(self) -> Stages:
        return self.eval()  # the frame's branch knows nothing of the query as it is

    def signatures(self, stages: Stages) -> dict[str, Signature]:
        floats = manifest.Tensor.of
        depth = self._depth
        width: int | str = "width"
        height: int | str = "height"
        count: int | str = "regions"
        if len(self.frame_input.sizes) == 1:  # then every shape is fixed
            width, height = self.frame_input.sizes[0]
            count = width * height // self._patch**2
        frames = floats("frames", "frame row column rgb", 1, height, width, 3, dtype="uint8")
        regions = [
            floats("boxes", "region side", count, 4),
            floats("vectors", "region feature", count, depth),
            floats("products", "region noun", count, len(self._noun_names)),
            floats("facts", "region fact", count, 3),
        ]
        vector, words, centred = (
            floats(n, "one feature", 1, depth) for n in ("vector", "words", "centred")
        )
        nouns, shares = (
            floats(n, "one noun", 1, len(self._noun_names)) for n in ("nouns", "shares")
        )
        given = [
            floats("terms", "query example term", "queries", 1 + UNLIKE, 2 * depth + 4),
            floats("shares", "query example noun", "queries", 1 + UNLIKE, len(self._noun_names)),
            floats("mapping", "fact axis", 6, 2),
            floats("exclusive", "flag", 1),
            floats("conf", "query", "queries"),
        ]
        found = (
            floats("rows", "row column", BEST, WIDTH),
            floats("logits", "region query", count, "queries"),
        )
        return {
            "query": (
                [*regions, floats("wanted", "one side", 1, 4)],
                [vector, nouns, floats("overlap", "one share", 1, 1)],
            ),
            "mix": ([vector, nouns], [shares, centred]),
            "text": ([floats("tokens", "one token", 1, self._tokens, dtype="int32")], [words]),
            "frame": ([frames], regions),
            "match": ([*regions, *given], found),
        }

    def run(self, role: str, named: Mapping[str, Tensor]) -> Sequence[Tensor]:
        if role == "frame":
            return self._regions(named["frames"])
        if role == "text":
            return [self._words(named["tokens"])]
        if role == "query":
            return arithmetic.query(**named)
        if role == "mix":
            return arithmetic.mix(named["vector"], named["nouns"], self.mean)
        return arithmetic.match(**named, mean=self.mean)

    def _regions(self, frames: Tensor) -> list[Tensor]:
        """Each patch's box, vector, products with the nouns, and facts. See arithmetic.py."""
        network = self.network
        vision = network.owlvit.vision_model
        x = frames.to(self.nouns.dtype)
        rows, columns = x.shape[1] // self._patch, x.shape[2] // self._patch
        embedded = vision.pre_layernorm(self._patches(x, rows, columns))
        hidden = vision.post_layernorm(vision.encoder(inputs_embeds=embedded)[0])
        features = network.layer_norm(hidden[:, 1:] * hidden[:, :1])  # times the class token

        box_logits = network.box_head(features)[0].float() + _box_bias(rows, columns, x.device)
        centre, size = box_logits.sigmoid().split(2, 1)

        head = network.class_head
        vectors = F.normalize(head.dense0(features)[0].float(), dim=1, eps=1e-6)
        shift = head.logit_shift(features)
        scale = F.elu(head.logit_scale(features)) + 1
        facts = torch.cat([shift, scale], 2)[0].float()
        products = (vectors.to(x.dtype) @ self.nouns).float()
        objectness = (products.amax(1, keepdim=True) + facts[:, :1]) * facts[:, 1:]
        boxes = torch.cat([centre - size / 2, centre + size / 2], 1)
        return [boxes, vectors, products, torch.cat([facts, objectness], 1)]

    def _patches(self, x: Tensor, rows: int, columns: int) -> Tensor:
        """Its embeddings, with the convolution as a product, so that INT8 covers it too."""
        layers = self.network.owlvit.vision_model.embeddings
        patch = self._patch
        x = x.reshape(rows, patch, columns, 3 * patch).permute(0, 2, 1, 3)
        x = x.reshape(1, -1, 3 * patch**2)  # a row for each patch
        patches = ((x - self.pixel_mean) / self.pixel_std) @ self.kernel
        first, grid = layers.position_embedding.weight.split([1, layers.num_patches])
        side = round(layers.num_patches**0.5)
        trained_size = (side * patch, side * patch)
        if self.frame_input.sizes != (trained_size,):
            grid = F.interpolate(grid.T.reshape(1, -1, side, side), (rows, columns), mode="bicubic")
            grid = grid.flatten(2)[0].T
        return torch.cat([(layers.class_embedding + first)[None], patches + grid], 1)

    def _words(self, tokens: Tensor) -> Tensor:
        """Each description's vector, read at its last token, which has the highest id."""
        model = self.network.owlvit.text_model
        ids = tokens.long()
        length = ids.shape[1]
        mask = torch.full((1, 1, length, length), -1e4, device=ids.device).triu(1)
        hidden = model.encoder(inputs_embeds=model.embeddings(ids), attention_mask=mask)[0]
        last = F.one_hot(tokens.float().argmax(1), length).to(hidden.dtype)
        pooled = model.final_layer_norm((last[..., None] * hidden).sum(1))
        return F.normalize(self.network.owlvit.text_projection(pooled), dim=1)

    @torch.no_grad()
    def _noun_vectors(self) -> Tensor:
        ids = self._tokenizer(
            [f"a photo of a {noun}" for noun in self._noun_names],
            truncation=True,
            max_length=self._tokens,
        )
        vectors = torch.empty(len(self._noun_names), self._depth)
        for length in set(map(len, ids.input_ids)):
            alike = [n for n, each in enumerate(ids.input_ids) if len(each) == length]
            vectors[alike] = self._words(torch.tensor([ids.input_ids[n] for n in alike]))
        return vectors


def _input_sizes(settings: KindsSettings, patch: int) -> tuple[tuple[int, int], ...]:
    side = settings.size // patch
    grids = [(side, side)]
    if settings.oblong:
        wide = [(round(side * ratio**0.35), round(side * ratio**-0.65)) for ratio in _ASPECT_RATIOS]
        tall = [(rows, columns) for columns, rows in wide]
        grids += wide + tall
    return tuple(dict.fromkeys((columns * patch, rows * patch) for columns, rows in grids))


def _box_bias(rows: int, columns: int, device: torch.device) -> Tensor:
    """Each region's box starts from its own patch."""
    y, x = (torch.arange(n, device=device).float() + 1 for n in (rows, columns))
    # Adding zeros broadcasts a tensor to the grid's shape.
    across = x / x[-1] + 0 * y[:, None]
    down = (y / y[-1])[:, None] + 0 * x
    corners = torch.stack([across, down], 2).flatten(0, 1)
    sizes = corners[:1] + 0 * corners  # the first patch ends at one patch's width and height
    shares = torch.cat([corners, sizes], 1)
    return (shares + 1e-4).log() - (1 - shares + 1e-4).log()
