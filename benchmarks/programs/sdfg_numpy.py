"""The NumPy functions from which docc made `graphs/sdfg`, and their arguments.

Changing a function means making its graph anew. Dimensions that differ here must stay different, because docc gives
equal sizes one symbol.
"""
# ruff: noqa: B007, C408

from collections.abc import Callable

import numpy as np


def softmax(x):
    e = np.exp(x - np.max(x, axis=-1, keepdims=True))
    return e / np.sum(e, axis=-1, keepdims=True)


def layernorm(x, gain, shift, inv_width):
    # docc computes np.mean in float64, so the means are sums times inv_width = 1 / x.shape[1].
    centred = x - np.sum(x, axis=-1, keepdims=True) * inv_width
    variance = np.sum(centred * centred, axis=-1, keepdims=True) * inv_width
    return centred / np.sqrt(variance + 0.0001) * gain + shift


def black_scholes(spot, moneyness, years, vol):
    # moneyness is log(spot / strike); the rate is 3 %; the normal CDF is its tanh approximation.
    spread = vol * np.sqrt(years)
    d1 = (moneyness + (0.03 + 0.5 * vol * vol) * years) / spread
    d2 = d1 - spread
    n1 = 0.5 + 0.5 * np.tanh(0.7978846 * (d1 + 0.044715 * d1 * d1 * d1))
    n2 = 0.5 + 0.5 * np.tanh(0.7978846 * (d2 + 0.044715 * d2 * d2 * d2))
    discounted = spot / np.exp(moneyness + 0.03 * years)
    call = spot * n1 - discounted * n2
    return call, call - spot + discounted


def mlp(x, w1, b1, w2, b2, w3, b3):
    h1 = np.maximum(x @ w1 + b1, 0.0)
    h2 = np.maximum(h1 @ w2 + b2, 0.0)
    return h2 @ w3 + b3


def attention(q, kt, v):
    # kt holds the keys already transposed.
    s = (q @ kt) * 0.125
    e = np.exp(s - np.max(s, axis=-1, keepdims=True))
    p = e / np.sum(e, axis=-1, keepdims=True)
    return p @ v


def gemm(alpha, beta, C, A, B):
    C[:] = alpha * A @ B + beta * C


def atax(A, x):
    return (A @ x) @ A


def jacobi_2d(steps, A, B):
    for t in range(steps):
        B[1:-1, 1:-1] = 0.25 * (A[:-2, 1:-1] + A[2:, 1:-1] + A[1:-1, :-2] + A[1:-1, 2:])
        A[1:-1, 1:-1] = 0.25 * (B[:-2, 1:-1] + B[2:, 1:-1] + B[1:-1, :-2] + B[1:-1, 2:])


def heat_3d(steps, u, w):
    for t in range(steps):
        w[1:-1, 1:-1, 1:-1] = 0.4 * u[1:-1, 1:-1, 1:-1] + 0.1 * (
            u[2:, 1:-1, 1:-1]
            + u[:-2, 1:-1, 1:-1]
            + u[1:-1, 2:, 1:-1]
            + u[1:-1, :-2, 1:-1]
            + u[1:-1, 1:-1, 2:]
            + u[1:-1, 1:-1, :-2]
        )
        u[1:-1, 1:-1, 1:-1] = 0.4 * w[1:-1, 1:-1, 1:-1] + 0.1 * (
            w[2:, 1:-1, 1:-1]
            + w[:-2, 1:-1, 1:-1]
            + w[1:-1, 2:, 1:-1]
            + w[1:-1, :-2, 1:-1]
            + w[1:-1, 1:-1, 2:]
            + w[1:-1, 1:-1, :-2]
        )


def fdtd_2d(ex, ey, hz, source):
    for t in range(source.shape[0]):
        ey[0, :] = source[t]
        ey[1:, :] -= 0.4 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.4 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.6 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])


def covariance(data):
    centred = data - np.mean(data, axis=0)
    scaled = centred / (data.shape[0] - 1.0)
    cov = np.empty((data.shape[1], data.shape[1]), dtype=np.float64)
    cov[:] = scaled.T @ centred
    return cov


def floyd_warshall(dist):
    for k in range(dist.shape[0]):
        dist[:] = np.minimum(dist, np.add.outer(dist[:, k], dist[k, :]))


def spmv(ptr, col, val, x):
    products = val * x[col]
    y = np.empty(ptr.shape[0] - 1, dtype=np.float64)
    for i in range(ptr.shape[0] - 1):
        first = ptr[i]
        last = ptr[i + 1]
        y[i] = np.sum(products[first:last])
    return y


def nbody(pos, mass, soft):
    delta = pos[np.newaxis, :, :] - pos[:, np.newaxis, :]
    r2 = np.sum(delta * delta, axis=2) + soft
    pull = mass / (r2 * np.sqrt(r2))
    return np.sum(delta * pull[:, :, np.newaxis], axis=1)


def _f64(stream, *shape, lo=-1.0, hi=1.0):
    return np.random.default_rng(stream).uniform(lo, hi, shape)


def _f32(stream, *shape, lo=-1.0, hi=1.0):
    return _f64(stream, *shape, lo=lo, hi=hi).astype(np.float32)


def _spmv_args(rows=12000, cols=9000, longest=120):
    rng = np.random.default_rng(0)
    ptr = np.concatenate([[0], np.cumsum(rng.integers(1, longest, rows))]).astype(np.int32)
    return dict(ptr=ptr, col=rng.integers(0, cols, ptr[-1], dtype=np.int32), val=_f64(1, ptr[-1]), x=_f64(2, cols))


CASES: dict[str, tuple[Callable, Callable[[], dict]]] = {
    "softmax": (softmax, lambda n=4096, m=1000: dict(x=_f32(0, n, m, lo=-8, hi=8))),
    "layernorm": (
        layernorm,
        lambda n=4096, m=768: dict(x=_f32(0, n, m), gain=_f32(1, m), shift=_f32(2, m), inv_width=np.float32(1 / m)),
    ),
    "black_scholes": (
        black_scholes,
        lambda n=2_000_000: dict(
            spot=_f32(0, n, lo=0.5, hi=2),
            moneyness=_f32(1, n, lo=-0.5, hi=0.5),
            years=_f32(2, n, lo=0.25, hi=3),
            vol=_f32(3, n, lo=0.1, hi=0.6),
        ),
    ),
    "mlp": (
        mlp,
        lambda n=1024, a=784, b=1200, c=600, d=100: dict(
            x=_f32(0, n, a),
            w1=_f32(1, a, b, lo=-0.06, hi=0.06),
            b1=_f32(2, b),
            w2=_f32(3, b, c, lo=-0.06, hi=0.06),
            b2=_f32(4, c),
            w3=_f32(5, c, d, lo=-0.06, hi=0.06),
            b3=_f32(6, d),
        ),
    ),
    "attention": (attention, lambda n=2048, m=2560, d=64: dict(q=_f32(0, n, d), kt=_f32(1, d, m), v=_f32(2, m, d))),
    "gemm": (
        gemm,
        lambda n=900, m=1000, k=1100: dict(alpha=1.5, beta=0.5, C=_f64(0, n, m), A=_f64(1, n, k), B=_f64(2, k, m)),
    ),
    "atax": (atax, lambda n=4000, m=5000: dict(A=_f64(0, n, m), x=_f64(1, m))),
    "jacobi_2d": (jacobi_2d, lambda n=600, m=700, steps=20: dict(steps=steps, A=_f64(0, n, m), B=_f64(1, n, m))),
    "heat_3d": (heat_3d, lambda n=60, m=70, k=80, steps=10: dict(steps=steps, u=_f64(0, n, m, k), w=_f64(1, n, m, k))),
    "fdtd_2d": (
        fdtd_2d,
        lambda n=500, m=600, steps=20: dict(
            ex=_f64(0, n, m), ey=_f64(1, n, m), hz=_f64(2, n, m), source=_f64(3, steps)
        ),
    ),
    "covariance": (covariance, lambda n=2400, m=800: dict(data=_f64(0, n, m))),
    "floyd_warshall": (floyd_warshall, lambda n=450: dict(dist=_f64(0, n, n, lo=1, hi=1000).astype(np.int32))),
    "spmv": (spmv, _spmv_args),
    "nbody": (nbody, lambda n=900: dict(pos=_f64(0, n, 3), mass=_f64(1, n, lo=0.5, hi=2), soft=0.05)),
}
