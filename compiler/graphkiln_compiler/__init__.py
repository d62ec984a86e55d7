"""Graph bytes in, artifacts out. Importing this package loads no LLVM."""
