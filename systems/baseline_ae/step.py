"""The autoencoder's forward and backward pass, written out: autograd's bookkeeping would rival the arithmetic."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from firstshot.common.nets.device import Compute

Step = Callable[[torch.Tensor], torch.Tensor]
_relu_backward = torch.ops.aten.threshold_backward.default
_norm_backward = torch.ops.aten.native_batch_norm_backward.default


class _Hidden(NamedTuple):
    """A layer's product and batch norm, as views of the flat tensors."""

    matrix: torch.Tensor
    matrix_gradient: torch.Tensor
    norm: tuple[Any, Any, Any, Any]  # scale, shift, running mean and running variance


class _Kept(NamedTuple):
    """What a layer's backward pass needs of its forward pass."""

    inputs: torch.Tensor
    linear: torch.Tensor
    moments: list[torch.Tensor]
    outputs: torch.Tensor


class FlatAutoencoder(nn.Module):
    """All weights in one tensor, so that casting them and Adam's update are one operation each.

    A bias in front of batch norm is subtracted again and has no gradient, so it is left at zero.
    """

    statistics: torch.Tensor

    def __init__(self, network: nn.Sequential, compute: Compute) -> None:
        super().__init__()
        *linears, last = [layer for layer in network if isinstance(layer, nn.Linear)]
        norms = [layer for layer in network if isinstance(layer, nn.BatchNorm1d)]
        for linear in linears:
            nn.init.zeros_(linear.bias)
        products = [linear.weight for linear in linears] + [last.weight, last.bias]
        affine = [each for norm in norms for each in norm.parameters()]
        statistics = [norm.get_buffer(name) for norm in norms for name in ("running_mean", "running_var")]
        self.weights = nn.Parameter(_gathered(products + affine))
        self.register_buffer("statistics", _gathered(statistics))
        self.gradient = torch.zeros_like(self.weights)

        # Matrix products run on copies in their own precision. In fp32 these are the tensors themselves.
        self.dtype = torch.bfloat16 if compute.bf16 else torch.float32
        split = sum(each.numel() for each in products)
        self._products, self._cast = self.weights.data[:split], self.weights.data[:split].to(self.dtype)
        self._product_gradients, self._affine_gradients = self.gradient[:split], self.gradient[split:]
        self._cast_gradients = self._product_gradients.to(self.dtype)
        *matrices, self._last, self._bias = _views(self._cast, products)
        *gradients, self._last_gradient, self._bias_gradient = _views(self._cast_gradients, products)
        self._hidden = [
            _Hidden(matrix, gradient, (norm.weight.data, norm.bias.data, norm.running_mean, norm.running_var))
            for matrix, gradient, norm in zip(matrices, gradients, norms, strict=True)
        ]
        self._momentum, self._epsilon = norms[0].momentum or 0.0, norms[0].eps
        # On AMD processors, numpy's BLAS is twice as fast as torch's.
        self._product = _numpy_product if compute.device.type == "cpu" and not compute.bf16 else torch.mm

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        """Return the mean squared error of a batch in `dtype`, and leave its gradient in `gradient`."""
        self._cast.copy_(self._products)
        outputs, kept = batch, []
        for layer in self._hidden:
            inputs = outputs
            linear = self._product(inputs, layer.matrix.T)
            outputs, *moments = torch.native_batch_norm(linear, *layer.norm, True, self._momentum, self._epsilon)
            kept.append(_Kept(inputs, linear, moments, outputs.relu_()))
        residuals = self._product(outputs, self._last.T).sub_(batch).add_(self._bias)
        loss = torch.linalg.vector_norm(residuals).float().square_().div_(residuals.numel())
        self._backward(residuals.mul_(2 / residuals.numel()), kept)
        return loss

    def _backward(self, gradient: torch.Tensor, kept: list[_Kept]) -> None:
        torch.sum(gradient, dim=0, out=self._bias_gradient)
        self._product(gradient.T, kept[-1].outputs, out=self._last_gradient)
        above = self._last
        affine: list[torch.Tensor] = []
        for layer, own in zip(reversed(self._hidden), reversed(kept), strict=True):
            gradient = _relu_backward(self._product(gradient, above), own.outputs, 0)
            gradient, *of_norm = _norm_backward(
                gradient, own.linear, layer.norm[0], None, None, *own.moments, True, self._epsilon, [True] * 3
            )
            self._product(gradient.T, own.inputs, out=layer.matrix_gradient)
            above, affine = layer.matrix, of_norm + affine
        self._product_gradients.copy_(self._cast_gradients)
        torch.cat(affine, out=self._affine_gradients)


class FlatAdam(torch.optim.Adam):
    """Adam's own kernel on the one tensor. Sorting tensors for it, as torch does at each step, takes as long again."""

    def __init__(self, flat: FlatAutoencoder, learning_rate: float) -> None:
        super().__init__([flat.weights], learning_rate, fused=True)
        self._weights, self._gradient = flat.weights, flat.gradient
        moments = {name: torch.zeros_like(flat.weights) for name in ("exp_avg", "exp_avg_sq")}
        self.state[flat.weights] = moments | {"step": flat.weights.new_zeros(())}

    def step(self, closure: Any = None) -> Any:
        state, group = self.state[self._weights], self.param_groups[0]
        torch._fused_adam_(
            [self._weights.data],
            grads=[self._gradient],
            exp_avgs=[state["exp_avg"]],
            exp_avg_sqs=[state["exp_avg_sq"]],
            max_exp_avg_sqs=[],
            state_steps=[state["step"].add_(1)],
            lr=group["lr"],
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            eps=group["eps"],
            weight_decay=0,
            amsgrad=False,
            maximize=False,
        )


def replayed(step: Step, device: torch.device) -> Step:
    """On CUDA, record `step`'s kernels once for each shape of input, and from then on launch them all in one call.

    `step` must not wait for the device, and its result holds until the next call.
    """
    if device.type != "cuda":
        return step
    graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, torch.Tensor, torch.Tensor]] = {}
    seen: set[torch.Size] = set()

    def replay(given: torch.Tensor) -> torch.Tensor:
        if given.shape not in seen:  # libraries set themselves up on first use, which cannot be recorded
            seen.add(given.shape)
            torch.cuda.synchronize()
            with torch.cuda.stream(torch.cuda.Stream()):  # as torch asks of such a warm-up
                result = step(given)
            torch.cuda.synchronize()
            return result
        if given.shape not in graphs:
            graph, slot = torch.cuda.CUDAGraph(), given.clone()
            with torch.cuda.graph(graph):
                graphs[given.shape] = graph, slot, step(slot)
        graph, slot, result = graphs[given.shape]
        slot.copy_(given)
        graph.replay()
        return result

    return replay


def _gathered(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    """Move the tensors into one. They stay views of it, so the network that they belong to is trained in place."""
    flat = torch.cat([each.detach().flatten() for each in tensors])
    for tensor, view in zip(tensors, _views(flat, tensors), strict=True):
        tensor.data = view
    return flat


def _views(flat: torch.Tensor, like: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    return [part.view_as(each) for part, each in zip(flat.split([each.numel() for each in like]), like, strict=True)]


def _numpy_product(left: torch.Tensor, right: torch.Tensor, *, out: torch.Tensor | None = None) -> torch.Tensor:
    return torch.from_numpy(np.matmul(left.numpy(), right.numpy(), out=None if out is None else out.numpy()))
