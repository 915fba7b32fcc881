"""Quantizes a tower to int8 for ONNX Runtime, which uses one dynamic scale for each activation tensor.

SigLIP has two types of outlier that would dominate that scale: a few channels after each layer norm, which are
balanced against the weights, and a few tokens inside each MLP, which get a separate scale.
"""

import torch
from torch import Tensor, nn

from scenefind.encoders.siglip.towers import Mlp, TransformerBlock, VisionTower

# In the last layers of the vision tower, a third of an MLP's units produce nearly all its output for any one image.
_SPARSE_LAYER_COUNT = 4
_SPARSITY_FACTOR = 3


def _quantize_weights(weight: Tensor, *, inputs_are_reordered: bool) -> tuple[Tensor, Tensor]:
    """Return int8 (out, in) and scales (out,) for `weight`. With `inputs_are_reordered`, any two may become adjacent.

    AVX2 adds the products of two adjacent inputs in 16 bits, so two adjacent weights may sum to at most 128. Bounding
    that sum retains half a bit more than the usual 7-bit weights, and cannot overflow either.
    """
    pair_sums = 2 * weight if inputs_are_reordered else weight.unflatten(1, (-1, 2)).sum(-1)
    scale = torch.maximum(weight.abs().amax(1), pair_sums.abs().amax(1)).clamp(min=1e-12) / 127
    return (weight / scale[:, None]).round().to(torch.int8), scale


class Int8Linear(nn.Module):
    """A quantized linear layer, for ONNX export only.

    With `per_token`, each token is scaled to a maximum of 1 for the product. With `active_input_count`, each run uses
    only that many inputs: those that contribute the most to its output.
    """

    def __init__(self, layer: nn.Linear, *, per_token: bool = False, active_input_count: int | None = None) -> None:
        super().__init__()
        weight, scale = _quantize_weights(layer.weight, inputs_are_reordered=bool(active_input_count))
        self.weight = nn.Buffer(weight.T.contiguous())
        self.scale = nn.Buffer(scale)
        self.squared_column_norms = nn.Buffer(layer.weight.square().sum(0))
        self.bias = layer.bias
        self.per_token = per_token
        self.active_input_count = active_input_count

    def forward(self, tokens: Tensor) -> Tensor:
        weight = self.weight
        if self.active_input_count:
            contributions = (tokens * tokens).sum((0, 1)) * self.squared_column_norms
            active_indices = contributions.topk(self.active_input_count, sorted=False).indices
            tokens = tokens.gather(2, active_indices.expand(*tokens.shape[:2], -1))
            weight = weight.index_select(0, active_indices)
        if not self.per_token:
            return self._emit_matmul(tokens, weight, self.bias)
        token_scales = tokens.amax(-1, keepdim=True).clamp(min=0.05)
        return self._emit_matmul(tokens * token_scales.reciprocal(), weight, None) * token_scales + self.bias

    def _emit_matmul(self, tokens: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return torch.onnx.ops.symbolic(
            "com.microsoft::DynamicQuantizeMatMul",
            (tokens, weight, self.scale, None, bias),
            dtype=tokens.dtype,
            shape=(*tokens.shape[:-1], len(self.scale)),
            version=1,
        )


def _balance_channels(previous_weight: Tensor, previous_bias: Tensor, layer: nn.Linear, inputs: Tensor) -> None:
    """Center the `inputs` of `layer`, and split the range of each channel between them and its weights (SmoothQuant).

    `previous_weight` and `previous_bias` belong to the layer that produces `inputs`, and absorb the change in place.
    """
    if inputs.shape[1:-1].numel() == 1:
        return  # One token per sample is too few to estimate a range from, and shares its scale with no other token.
    inputs = inputs.flatten(0, -2)
    mean = inputs.mean(0)
    scale = ((inputs - mean).abs().amax(0).clamp(min=1e-4) / layer.weight.abs().amax(0).clamp(min=1e-6)).sqrt()
    layer.bias += layer.weight @ mean
    layer.weight *= scale
    previous_weight /= scale if previous_weight.ndim == 1 else scale[:, None]
    previous_bias.copy_((previous_bias - mean) / scale)


def _record_layer_inputs(tower: nn.Module, samples: Tensor) -> dict[nn.Module, Tensor]:
    """Run `tower` on `samples`, and return the input of each layer that `_balance_channels` applies to."""
    layer_inputs: dict[nn.Module, Tensor] = {}
    hooks = [
        layer.register_forward_pre_hook(lambda layer, inputs: layer_inputs.update({layer: inputs[0]}))
        for name, layer in tower.named_modules()
        if name.endswith(("qkv", ".out", "fc1"))
    ]
    tower(samples)
    for hook in hooks:
        hook.remove()
    return layer_inputs


def convert_to_int8(tower: nn.Module, samples: Tensor) -> None:
    """Replace the linear layers of `tower` in place, calibrated on its activations for `samples`."""
    layer_inputs = _record_layer_inputs(tower, samples)
    is_vision = isinstance(tower, VisionTower)
    sparse_mlps = [block.mlp for block in tower.blocks[-_SPARSE_LAYER_COUNT:]] if is_vision else []
    for module in list(tower.modules()):
        if isinstance(module, TransformerBlock):
            qkv, out = module.qkv, module.out
            value_rows = slice(-out.in_features, None)
            _balance_channels(module.norm.weight, module.norm.bias, qkv, layer_inputs[qkv])
            _balance_channels(qkv.weight[value_rows], qkv.bias[value_rows], out, layer_inputs[out])
            module.qkv = Int8Linear(qkv)
            # On blurry images, such as video frames, quantizing the first `out` alone would double the tower's error.
            if not (is_vision and module is tower.blocks[0]):
                module.out = Int8Linear(out)
        elif isinstance(module, Mlp):
            _balance_channels(module.norm.weight, module.norm.bias, module.fc1, layer_inputs[module.fc1])
            active_input_count = module.fc2.in_features // _SPARSITY_FACTOR if module in sparse_mlps else None
            module.fc1 = Int8Linear(module.fc1)
            module.fc2 = Int8Linear(module.fc2, per_token=True, active_input_count=active_input_count)
    if is_vision:
        tower.region_out = Int8Linear(tower.region_out)
