"""Tensor operations, each defined once as a loop nest."""
