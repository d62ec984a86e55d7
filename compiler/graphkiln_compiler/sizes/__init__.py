"""Works out a run's size arguments and result shapes from its uploads. Nothing here loads LLVM."""

from graphkiln_compiler.sizes.resolver import Resolver, Sizes

__all__ = ["Resolver", "Sizes"]
