"""Numba versions of the SDFG kernels whose NumPy source it can't compile or can't run on several threads.

They are what a Numba user would write: `prange` over rows, float32 constants, and `@` for matrix products.
"""

import numpy as np
from numba import prange


def softmax(x):
    y = np.empty_like(x)
    for i in prange(x.shape[0]):
        top = x[i, 0]
        for j in range(x.shape[1]):
            top = max(top, x[i, j])
        total = np.float32(0)
        for j in range(x.shape[1]):
            y[i, j] = np.exp(x[i, j] - top)
            total += y[i, j]
        for j in range(x.shape[1]):
            y[i, j] /= total
    return y


def layernorm(x, gain, shift, inv_width):
    y = np.empty_like(x)
    for i in prange(x.shape[0]):
        total = np.float32(0)
        for j in range(x.shape[1]):
            total += x[i, j]
        mean = total * inv_width
        squares = np.float32(0)
        for j in range(x.shape[1]):
            squares += (x[i, j] - mean) * (x[i, j] - mean)
        deviation = np.sqrt(squares * inv_width + np.float32(0.0001))
        for j in range(x.shape[1]):
            y[i, j] = (x[i, j] - mean) / deviation * gain[j] + shift[j]
    return y


def mlp(x, w1, b1, w2, b2, w3, b3):
    h1 = np.maximum(x @ w1 + b1, np.float32(0))
    h2 = np.maximum(h1 @ w2 + b2, np.float32(0))
    return h2 @ w3 + b3


def attention(q, kt, v):
    s = q @ kt
    for i in prange(s.shape[0]):
        top = s[i, 0]
        for j in range(s.shape[1]):
            top = max(top, s[i, j])
        total = np.float32(0)
        for j in range(s.shape[1]):
            s[i, j] = np.exp((s[i, j] - top) * np.float32(0.125))
            total += s[i, j]
        for j in range(s.shape[1]):
            s[i, j] /= total
    return s @ v


def covariance(data):
    centred = data - data.sum(axis=0) / data.shape[0]
    return (centred / (data.shape[0] - 1.0)).T @ centred


def floyd_warshall(dist):
    for k in range(dist.shape[0]):
        onward = dist[k].copy()
        for i in prange(dist.shape[0]):
            first = dist[i, k]
            for j in range(dist.shape[1]):
                dist[i, j] = min(dist[i, j], np.int32(first + onward[j]))


def spmv(ptr, col, val, x):
    y = np.empty(ptr.shape[0] - 1)
    for i in prange(ptr.shape[0] - 1):
        total = 0.0
        for k in range(ptr[i], ptr[i + 1]):
            total += val[k] * x[col[k]]
        y[i] = total
    return y


def nbody(pos, mass, soft):
    acceleration = np.empty_like(pos)
    for i in prange(pos.shape[0]):
        ax = ay = az = 0.0
        for j in range(pos.shape[0]):
            dx, dy, dz = pos[j, 0] - pos[i, 0], pos[j, 1] - pos[i, 1], pos[j, 2] - pos[i, 2]
            r2 = dx * dx + dy * dy + dz * dz + soft
            pull = mass[j] / (r2 * np.sqrt(r2))
            ax += dx * pull
            ay += dy * pull
            az += dz * pull
        acceleration[i, 0], acceleration[i, 1], acceleration[i, 2] = ax, ay, az
    return acceleration
