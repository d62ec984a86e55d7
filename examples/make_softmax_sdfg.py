"""Writes softmax.sdfg.json with docc, and x.npy to run it on. Needs `pip install docc-compiler==0.8.1`."""

import json
from pathlib import Path

import numpy as np
from docc.python import native


def softmax(x):
    e = np.exp(x - np.max(x, axis=1, keepdims=True))
    return e / np.sum(e, axis=1, keepdims=True)


if __name__ == "__main__":
    script = Path(__file__).absolute()
    x = np.random.default_rng(0).standard_normal((4, 10), dtype=np.float32)
    text = native(softmax).to_sdfg(x).to_json()
    # The debug information names this script by its full path, which is nobody else's business.
    text = text.replace(json.dumps(str(script)), json.dumps(script.name))
    script.with_name("softmax.sdfg.json").write_text(text + "\n")
    np.save(script.with_name("x.npy"), x)
