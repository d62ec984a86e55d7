"""Parses the SymEngine notation of bounds, conditions, subsets and shapes.

A tree is an int, a float, a symbol's name, or `(operation, operand, ...)`.
"""

import re
from collections.abc import Container
from dataclasses import dataclass
from typing import Any, TypeAlias

from graphkiln_compiler.frontends.sdfg.problems import Invalid, Unsupported, quote

Tree: TypeAlias = int | float | str | tuple[Any, ...]
YES, NO = ("True",), ("False",)

MAX_LENGTH = 20_000
MAX_DEPTH = 48
MAX_EXPONENT = 64
NAME = re.compile(r"[^\W\d]\w*")
_TOKEN = re.compile(r"[^\W\d]\w*|[0-9]+\.?[0-9]*(?:[eE][-+]?[0-9]+)?|\*\*|[<>=!]=|\S")
_WORDS: dict[str, Tree] = {"True": YES, "False": NO, "true": YES, "false": NO}
_REALS = {"inf": float("inf"), "oo": float("inf"), "INFINITY": float("inf"), "nan": float("nan")}
_ANY = range(1, MAX_LENGTH)
_FUNCTIONS = {
    **dict.fromkeys(("idiv", "imod"), range(2, 3)),
    **dict.fromkeys(("Not", "iabs", "abs", "zext_i64", "trunc_i32"), range(1, 2)),
    **dict.fromkeys(("min", "max", "And", "Or"), _ANY),
}
_COMPARISONS = {"<": "lt", "<=": "le", "==": "eq", "!=": "ne", ">": "lt", ">=": "le"}


@dataclass(frozen=True, slots=True)
class Term:
    text: str
    tree: Tree
    symbols: tuple[str, ...]  # in order of appearance


def parse(text: str, declared: Container[str] = ()) -> Term:
    """A name in `declared` is a symbol even if it spells a constant, such as `inf`."""
    if len(text) > MAX_LENGTH:
        raise Unsupported(f"an expression is longer than {MAX_LENGTH} characters")
    parser = _Parser(text, declared)
    tree = parser.comparison(0)
    parser.expect("")
    return Term(text, tree, tuple(parser.symbols))


class _Parser:
    def __init__(self, text: str, declared: Container[str]) -> None:
        self.symbols: dict[str, None] = {}
        self._text, self._declared = text, declared
        self._tokens = ["", *reversed(_TOKEN.findall(text))]  # a stack; "" is the end

    def _unexpected(self) -> Invalid:
        token = self._tokens[-1]
        reason = f"unexpected {quote(token)}" if token else "it ends too soon"
        return Invalid(f"cannot parse the expression {quote(self._text)}: {reason}")

    def _take(self, token: str) -> bool:
        if found := self._tokens[-1] == token:
            self._tokens.pop()
        return found

    def expect(self, token: str) -> None:
        if not self._take(token):
            raise self._unexpected()

    def comparison(self, depth: int) -> Tree:
        left = self._sum(depth)
        if self._tokens[-1] not in _COMPARISONS:
            return left
        sign = self._tokens.pop()
        right = self._sum(depth)
        return (_COMPARISONS[sign], right, left) if sign[0] == ">" else (_COMPARISONS[sign], left, right)

    def _sum(self, depth: int) -> Tree:
        terms = [self._product(depth)]
        while self._tokens[-1] in ("+", "-"):
            terms.append(self._product(depth) if self._tokens.pop() == "+" else ("neg", self._product(depth)))
        return terms[0] if len(terms) == 1 else ("add", *terms)

    def _product(self, depth: int) -> Tree:
        factors = [self._factor(depth)]
        while self._tokens[-1] in ("*", "/"):
            if self._tokens.pop() == "*":
                factors.append(self._factor(depth))
            else:
                depth += 1
                factors = [("quotient", ("mul", *factors), self._factor(depth))]
        return factors[0] if len(factors) == 1 else ("mul", *factors)

    def _factor(self, depth: int) -> Tree:
        if depth > MAX_DEPTH:
            raise Unsupported(f"an expression nests more than {MAX_DEPTH} deep")
        if self._take("-"):
            operand = self._factor(depth + 1)
            return -operand if isinstance(operand, int | float) else ("neg", operand)
        base = self._atom(depth + 1)
        if not self._take("**"):
            return base
        exponent = self._factor(depth + 1)
        if not isinstance(exponent, int) or not 0 <= exponent <= MAX_EXPONENT:
            raise Unsupported(f"in {quote(self._text)}, an exponent is not a whole number from 0 to {MAX_EXPONENT}")
        return ("pow", base, exponent)

    def _atom(self, depth: int) -> Tree:
        if self._take("("):
            inner = self.comparison(depth)
            self.expect(")")
            return inner
        token = self._tokens[-1]
        if "0" <= token[:1] <= "9":
            return self._number(self._tokens.pop())
        if not NAME.match(token):
            raise self._unexpected()
        self._tokens.pop()
        if self._take("("):
            return self._call(token, depth)
        if token not in self._declared and (token in _WORDS or token in _REALS):
            return _WORDS[token] if token in _WORDS else _REALS[token]
        self.symbols[token] = None
        return token

    def _number(self, token: str) -> Tree:
        if not token.isdigit():
            return float(token)
        if len(token) > 20 or int(token) >= 1 << 64:
            raise Invalid(f"the number {quote(token)} does not fit in 64 bits")
        return int(token)

    def _call(self, name: str, depth: int) -> Tree:
        if name not in _FUNCTIONS:
            raise Unsupported(f"the function {quote(name)} in {quote(self._text)} is not supported")
        operands = [self.comparison(depth)]
        while self._take(","):
            operands.append(self.comparison(depth))
        self.expect(")")
        if len(operands) not in _FUNCTIONS[name]:
            raise Invalid(f"in {quote(self._text)}, {name} cannot take {len(operands)} operands")
        return (name, *operands)
