"""The trace graphs in PyTorch, with its fused and in-place operators wherever one fits."""

import torch
from torch.nn import functional


def adaln(x, scale, shift, gate):
    return torch.addcmul(x, gate, functional.layer_norm(x, x.shape[1:], 1 + scale[0], shift[0], 1e-6))


def adam_step(p, m, v, grad):
    m.mul_(0.9).add_(grad, alpha=0.1)
    v.abs_().mul_(0.999).addcmul_(grad, grad, value=0.001)
    p.addcdiv_(m, v.sqrt().add_(1e-8), value=-0.001)


def bf16_swiglu(gate, up):
    return functional.silu(gate).mul_(up)


def bias_gelu(x, bias):
    return functional.gelu(x + bias, approximate="tanh")


def cached_block(x, gamma, beta):
    normal = functional.layer_norm(x, x.shape[1:], gamma[0], beta[0], 1e-5)
    return functional.gelu(normal, approximate="tanh").tanh_()


def decode_step(x, gamma, gate):
    return functional.rms_norm(x, x.shape[1:], gamma[0], 1e-5) * functional.silu(gate)


def fma_chain(a, b, c):
    inner = torch.addcmul(c, a, b).mul_(0.5).add_(a).mul_(b).add_(1.5)
    return torch.addcmul(a, inner, c).relu_().sub_(b)


def mlp(x, w1, b1, w2):
    return functional.gelu(torch.addmm(b1, x, w1), approximate="tanh") @ w2


def rmsnorm_residual(x, residual, gamma):
    return functional.rms_norm(x.add_(residual), x.shape[1:], gamma[0], 1e-5)


def softmax(x):
    return torch.softmax(x, dim=1)


def swiglu(gate, up):
    return functional.silu(gate).mul_(up)
