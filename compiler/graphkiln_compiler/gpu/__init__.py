"""NVIDIA GPUs: a schedule that turns loops into launches, their PTX, and the plan that runs them.

A scheduled kernel is ordinary IR. Outside its nests of "cubes" and "units" loops it holds only what a host can do from
the arguments alone: checks, allocations, counted loops and branches.
"""
