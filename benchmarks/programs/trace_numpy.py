"""The trace graphs in NumPy. They compute in their operands' type, or in float32 for bfloat16."""

import math

import numpy as np


def _silu(x):
    return x / (1 + np.exp(-x))


def _gelu(x):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))


def _rms_norm(x, eps):
    return x * (1 / np.sqrt(np.mean(x * x, axis=1, keepdims=True) + eps))


def _layer_norm(x, eps):
    return _rms_norm(x - np.mean(x, axis=1, keepdims=True), eps)


def adaln(x, scale, shift, gate):
    return gate * (_layer_norm(x, 1e-6) * (1 + scale) + shift) + x


def adam_step(p, m, v, grad):
    m *= 0.9
    m += 0.1 * grad
    np.abs(v, out=v)
    v *= 0.999
    v += grad * grad * 0.001
    p -= m / (np.sqrt(v) + 1e-8) * 0.001


def bf16_swiglu(gate, up):
    wide = np.promote_types(gate.dtype, np.float32)
    return swiglu(gate.astype(wide), up.astype(wide)).astype(gate.dtype)


def bias_gelu(x, bias):
    return _gelu(x + bias)


def cached_block(x, gamma, beta):
    return np.tanh(_gelu(_layer_norm(x, 1e-5) * gamma + beta))


def decode_step(x, gamma, gate):
    return _rms_norm(x, 1e-5) * gamma * _silu(gate)


def fma_chain(a, b, c):
    return np.maximum((((a * b + c) * 0.5 + a) * b + 1.5) * c + a, 0) - b


def mlp(x, w1, b1, w2):
    return _gelu(x @ w1 + b1) @ w2


def rmsnorm_residual(x, residual, gamma):
    x += residual
    return _rms_norm(x, 1e-5) * gamma


def softmax(x):
    e = np.exp(x - np.max(x, axis=1, keepdims=True))
    e /= np.sum(e, axis=1, keepdims=True)
    return e


def swiglu(gate, up):
    return _silu(gate) * up
