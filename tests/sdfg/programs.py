"""Random NumPy programs over `a` and `b` (n x m), `u` (n), `v` (m), `w` (m x k), `p` (indices below m) and `t`."""

import random

import numpy as np

PARAMETERS = "a, b, u, v, w, p, t"


def inputs(rng, n, m, k):
    shapes = {"a": (n, m), "b": (n, m), "u": (n,), "v": (m,), "w": (m, k)}
    arrays = {name: rng.uniform(-1, 1, shape) for name, shape in shapes.items()}
    return arrays | {"p": rng.integers(0, m, m), "t": 3}


class Program:
    """Each expression is made to order for a shape, spelled as a string of the letters n, m and k."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = {"nm": ["a", "b"], "n": ["u"], "m": ["v"], "mk": ["w"], "nk": [], "k": []}
        self.lines = []
        for _ in range(self.random.randint(1, 4)):
            self.random.choice([self.define, self.define, self.update, self.update, self.loop])()
        results = [self.define() for _ in range(self.random.randint(1, 2))]
        self.lines.append(f"return {', '.join(results)}")
        self.source = f"def f({PARAMETERS}):\n" + "".join(f"    {line}\n" for line in self.lines)

    def number(self):
        return self.random.choice(["0.5", "2.0", "1.25", "0.125"])

    def name(self, shape):
        return self.random.choice(self.names[shape])

    def expression(self, shape, depth):
        pick = self.random.choice
        if depth <= 0 and self.names[shape]:
            return self.name(shape)

        def sub(other=shape):
            return self.expression(other, depth - self.random.randint(1, 2))

        def held(other=shape):
            return self.define(other, depth - 1)

        changing = {
            "nm": [
                lambda: f"({sub()} {pick('+-*')} {sub('m')})",
                lambda: f"({sub()} {pick('+-*')} {held('n')}[:, None])",
                lambda: f"({sub()} - np.{pick(['max', 'sum', 'mean'])}({held()}, axis={pick('01')}, keepdims=True))",
                lambda: f"(np.flip({held()}, axis={pick('01')}) + {sub()})",
                lambda: f"(np.outer({held('n')}, {held('m')}) + {sub()})",
            ],
            "n": [
                lambda: f"np.{pick(['sum', 'max', 'min', 'mean'])}({sub('nm')}, axis=1)",
                lambda: f"({held('nm')} @ {held('m')})",
                lambda: f"({held('nm')}[:, 1] * {sub()})",
            ],
            "m": [
                lambda: f"np.{pick(['sum', 'max', 'min', 'std'])}({sub('nm')}, axis=0)",
                lambda: f"np.sum({held('nm')}[1:-1, :], axis=0)",
                lambda: f"np.sum({held('nm')}.T, axis=1)",
                lambda: f"({held()}[p] + {sub()})",
            ],
            "nk": [lambda: f"({held('nm')} @ w)", lambda: f"np.einsum('ij,jk->ik', {held('nm')}, w)"],
            "k": [lambda: f"np.sum({held('nk')}, axis=0)", lambda: f"({held('m')} @ w)"],
        }[shape]
        keeping = [
            lambda: f"({sub()} {pick('+-*')} {sub()})",
            lambda: f"({sub()} {pick('+*/')} {self.number()})",
            lambda: f"({sub()} / (np.abs({sub()}) + 1.0))",
            lambda: f"np.tanh({sub()})",
            lambda: f"np.exp(np.tanh({sub()}))",
            lambda: f"np.sqrt(np.abs({sub()}) + 0.5)",
            lambda: f"np.{pick(['minimum', 'maximum'])}({sub()}, {sub()})",
            lambda: f"({sub()} * np.sum({self.name('m')}))",
        ]
        return pick(changing if depth <= 0 or self.random.random() < 0.45 else keeping)()

    def define(self, shape=None, depth=2):
        """A name for a fresh array, so that updating it in place changes no other."""
        shape = shape or self.random.choice(["nm", "nm", "n", "m", "nk", "k"])
        value = self.expression(shape, depth)
        if value.isidentifier():
            return value
        self.names[shape].append(name := f"x{len(self.lines)}")
        self.lines.append(f"{name} = {value}")
        return name

    def update(self):
        pick, x, y = self.random.choice, self.name("nm"), self.name("nm")
        line = pick(
            [
                lambda: f"{x}[:] = {self.expression('nm', 2)}",
                lambda: f"{x}[:] {pick('+-*')}= {self.expression('nm', 1)}",
                lambda: f"{x}[1:, :] = {y}[:-1, :] * {self.number()} + {x}[1:, :]",
                lambda: f"{x}[1:-1, 1:-1] = 0.25 * ({y}[:-2, 1:-1] + {y}[2:, 1:-1] + {y}[1:-1, :-2] + {y}[1:-1, 2:])",
                lambda: f"{x}[:, {pick('012')}] = {self.expression('n', 1)} * {self.number()}",
                lambda: f"{x}[{pick('012')}, :] = {self.expression('m', 1)} + {self.number()}",
                lambda: f"{x}[1, 2] = {y}[2, 1] + {self.name('m')}[-1]",
            ]
        )()
        self.lines.append(line)

    def loop(self):
        x, y, row, column = self.name("nm"), self.name("nm"), self.name("m"), self.name("n")
        rows, columns = "for i in range(a.shape[0]):", "for j in range(a.shape[1]):"
        kind = self.random.randrange(7)
        if kind < 2:
            start, names = len(self.lines), {shape: list(names) for shape, names in self.names.items()}
            self.update()
            self.update()
            self.lines[start:] = ["for step in range(t):", *[f"    {line}" for line in self.lines[start:]]]
            self.names = names
            return
        self.lines += [
            ["for i in range(1, a.shape[0]):", f"    {x}[i, :] = {x}[i - 1, :] * 0.5 + {y}[i, :]"],
            [rows, f"    {columns}", f"        {row}[p[j]] += {x}[i, j] * 0.25"],
            [rows, f"    {columns}", "        if i + j > 4:", "            break", f"        {x}[i, j] += {column}[i]"],
            [rows, "    s = 0.0", f"    {columns}", f"        s += {x}[i, j] * {row}[j]", f"    {column}[i] = s"],
            ["for j in range(a.shape[1] - 1, 0, -2):", f"    {row}[j] = {row}[j - 1] - {y}[1, j]"],
        ][kind - 2]


def expected(function, arguments):
    """What NumPy leaves in the arrays, and what it returns."""
    copies = {name: np.copy(value) if isinstance(value, np.ndarray) else value for name, value in arguments.items()}
    returned = function(*copies.values())
    returned = returned if isinstance(returned, tuple) else (returned,)
    return copies | {f"_docc_ret_{number}": value for number, value in enumerate(returned)}
