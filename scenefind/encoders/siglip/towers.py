"""SigLIP's two towers in torch. GPUs run these modules, and CPUs run graphs that are exported from them."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor, nn
from torch.nn import functional

from scenefind.encoders.siglip.token_merging import TokenMerges, group_tokens

_HEAD_DIM = 64
"""The dimension of an attention head in the base and large checkpoints, at every image size."""
_LAYER_NORM_EPSILON = 1e-6

type TowerWeights = dict[str, Tensor]


def read_weights(checkpoint_path: Path, prefix: str) -> TowerWeights:
    """Return the tensors under `prefix`, "vision_model" or "text_model", without the token embedding table."""
    with safe_open(checkpoint_path, "pt") as file:
        names = [name for name in file.keys() if name.startswith(prefix) and "token_embedding" not in name]  # noqa: SIM118
        return {name.removeprefix(f"{prefix}."): file.get_tensor(name) for name in names}


def _get_parameters(weights: TowerWeights, name: str) -> tuple[Tensor, Tensor]:
    return weights[f"{name}.weight"], weights[f"{name}.bias"]


def _assign_parameters(layer: nn.Module, weight: Tensor, bias: Tensor) -> nn.Module:
    layer.weight = nn.Parameter(weight.clone(), requires_grad=False)
    layer.bias = nn.Parameter(bias.clone(), requires_grad=False)
    return layer


def _build_linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    return _assign_parameters(nn.Linear(weight.shape[1], weight.shape[0], device="meta"), weight, bias)


def _build_layer_norm(weight: Tensor, bias: Tensor) -> nn.LayerNorm:
    return _assign_parameters(nn.LayerNorm(len(weight), _LAYER_NORM_EPSILON, device="meta"), weight, bias)


def _split_heads(tokens: Tensor) -> Tensor:
    return tokens.unflatten(-1, (-1, _HEAD_DIM)).transpose(1, 2)


class Mlp(nn.Module):
    """A residual feed-forward layer."""

    def __init__(self, weights: TowerWeights, norm_name: str, mlp_name: str) -> None:
        super().__init__()
        self.norm = _build_layer_norm(*_get_parameters(weights, norm_name))
        self.fc1 = _build_linear(*_get_parameters(weights, f"{mlp_name}.fc1"))
        self.fc2 = _build_linear(*_get_parameters(weights, f"{mlp_name}.fc2"))

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens + self.fc2(functional.gelu(self.fc1(self.norm(tokens)), approximate="tanh"))


class TransformerBlock(nn.Module):
    """Self-attention, followed by an `Mlp`."""

    def __init__(self, weights: TowerWeights, name: str) -> None:
        super().__init__()
        self.norm = _build_layer_norm(*_get_parameters(weights, f"{name}.layer_norm1"))
        self.qkv = _build_linear(
            torch.cat([weights[f"{name}.self_attn.{letter}_proj.weight"] for letter in "qkv"]),
            torch.cat([weights[f"{name}.self_attn.{letter}_proj.bias"] for letter in "qkv"]),
        )
        self.out = _build_linear(*_get_parameters(weights, f"{name}.self_attn.out_proj"))
        self.mlp = Mlp(weights, f"{name}.layer_norm2", f"{name}.mlp")

    def forward(self, tokens: Tensor, attention_bias: Tensor | None = None, last_token_only: bool = False) -> Tensor:
        """Transform `tokens` (batch, tokens, dim). `attention_bias` (batch, 1, 1, tokens) is added to the logits."""
        query, key, value = self._project_qkv(tokens)
        if last_token_only:
            query = query[:, :, -1:]
            tokens = tokens[:, -1:]
        head_outputs = functional.scaled_dot_product_attention(query, key, value, attention_bias)
        return self.mlp(self._add_attention_output(tokens, head_outputs))

    def forward_with_merging(self, tokens: Tensor, merges: TokenMerges, token_count: int) -> tuple[Tensor, TokenMerges]:
        """Apply `forward`, merging `tokens` down to `token_count` before the MLP.

        The tokens that receive the most attention are merged last, which keeps small objects separate.
        """
        query, key, value = self._project_qkv(tokens)
        attention = (query / _HEAD_DIM**0.5 @ key.transpose(-1, -2) + merges.attention_bias).softmax(-1)
        received_attention = (merges.patch_counts[:, None, None] @ attention).mean((1, 2))
        token_weights = received_attention**0.7 * merges.patch_counts**0.3
        groups = group_tokens(key.transpose(1, 2).flatten(2), token_weights, token_count)
        tokens, merges = merges.merge_tokens(self._add_attention_output(tokens, attention @ value), groups, token_count)
        return self.mlp(tokens), merges

    def _project_qkv(self, tokens: Tensor) -> list[Tensor]:
        return [_split_heads(chunk) for chunk in self.qkv(self.norm(tokens)).chunk(3, -1)]

    def _add_attention_output(self, tokens: Tensor, head_outputs: Tensor) -> Tensor:
        return tokens + self.out(head_outputs.transpose(1, 2).flatten(2))


def _build_blocks(weights: TowerWeights) -> nn.ModuleList:
    layer_count = sum(name.endswith("layer_norm1.bias") for name in weights)
    return nn.ModuleList(TransformerBlock(weights, f"encoder.layers.{index}") for index in range(layer_count))


class VisionTower(nn.Module):
    """Maps images to a global embedding, and to an embedding of each patch in the same space.

    A patch embedding is the output of the pooling head's attention if it attends to that patch only. Its input is the
    sum of the last three layers, which holds less global information than the last layer alone.

    `merged_token_counts` maps the indices of earlier layers to the number of tokens that they output. Merged patches
    share one embedding.
    """

    def __init__(self, weights: TowerWeights, merged_token_counts: Mapping[int, int] | None = None) -> None:
        super().__init__()
        self.merged_token_counts = merged_token_counts or {}
        kernel, bias = _get_parameters(weights, "embeddings.patch_embedding")
        self.patch_size = kernel.shape[-1]
        self.patch_embedding = _build_linear(kernel.permute(0, 2, 3, 1).flatten(1), bias)
        self.position_embeddings = nn.Parameter(weights["embeddings.position_embedding.weight"], requires_grad=False)
        self.blocks = _build_blocks(weights)
        self.norm = _build_layer_norm(*_get_parameters(weights, "post_layernorm"))

        query_weight, key_weight, value_weight = weights["head.attention.in_proj_weight"].chunk(3)
        query_bias, _, value_bias = weights["head.attention.in_proj_bias"].chunk(3)
        query = functional.linear(weights["head.probe"].flatten(), query_weight, query_bias).view(-1, _HEAD_DIM)
        # The head's query is constant, so it folds into the key weights. The key bias cancels in the softmax.
        logit_weight = torch.einsum("hd,hdc->hc", query, key_weight.unflatten(0, query.shape)) / _HEAD_DIM**0.5
        self.pool_attention = _build_linear(logit_weight, torch.zeros(len(logit_weight)))
        self.pool_value = _build_linear(value_weight, value_bias)
        out_weight, out_bias = _get_parameters(weights, "head.attention.out_proj")
        self.pool_out = _build_linear(out_weight, out_bias)
        self.region_out = _build_linear(out_weight @ value_weight, out_weight @ value_bias + out_bias)
        self.head = Mlp(weights, "head.layernorm", "head.mlp")

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Map uint8 `pixels` (batch, size, size, 3) to unnormalized (batch, dim) and (batch, patches, dim)."""
        grid_size = pixels.shape[1] // self.patch_size
        grid = pixels.reshape(-1, grid_size, self.patch_size, grid_size, self.patch_size * 3)
        patches = grid.transpose(2, 3).flatten(3).flatten(1, 2).to(self.position_embeddings.dtype)
        last_outputs = [self.patch_embedding(patches / 127.5 - 1) + self.position_embeddings]
        merges = TokenMerges.create_identity(last_outputs[0])
        attention_bias = None
        for index, block in enumerate(self.blocks):
            if index in self.merged_token_counts:
                tokens, merges = block.forward_with_merging(last_outputs[-1], merges, self.merged_token_counts[index])
                last_outputs = [tokens]
                attention_bias = merges.attention_bias
            else:
                last_outputs = [*last_outputs[-2:], block(last_outputs[-1], attention_bias)]
        patch_embeddings = self.region_out(self.norm(last_outputs[0] + last_outputs[1] + last_outputs[2]))
        global_embeddings = self._pool_tokens(self.norm(last_outputs[-1]), attention_bias)
        if self.merged_token_counts:
            patch_embeddings = merges.expand_to_patches(patch_embeddings)
        return global_embeddings, patch_embeddings

    def _pool_tokens(self, tokens: Tensor, attention_bias: Tensor | None) -> Tensor:
        logits = self.pool_attention(tokens).transpose(1, 2)
        if attention_bias is not None:
            logits = logits + attention_bias[:, 0]
        # Each head pools a separate token, and uses only its slice of that token's value.
        values = self.pool_value(logits.softmax(-1) @ tokens).unflatten(-1, (-1, _HEAD_DIM))
        head_mask = torch.eye(values.shape[1], dtype=values.dtype, device=values.device)[..., None]
        return self.head(self.pool_out((values * head_mask).sum(1).flatten(1)))


class TextTower(nn.Module):
    """Maps token embeddings (batch, max_tokens, dim) to unnormalized text embeddings (batch, dim)."""

    def __init__(self, weights: TowerWeights) -> None:
        super().__init__()
        self.position_embeddings = nn.Parameter(weights["embeddings.position_embedding.weight"], requires_grad=False)
        self.blocks = _build_blocks(weights)
        self.norm = _build_layer_norm(*_get_parameters(weights, "final_layer_norm"))
        self.head = _build_linear(*_get_parameters(weights, "head"))

    def forward(self, token_embeddings: Tensor) -> Tensor:
        tokens = token_embeddings.to(self.position_embeddings.dtype) + self.position_embeddings
        for block in self.blocks:
            tokens = block(tokens, last_token_only=block is self.blocks[-1])
        return self.head(self.norm(tokens[:, 0]))
