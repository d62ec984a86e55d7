"""What the peers run: each benchmark graph as a user of that peer would write it.

The kernels have no type annotations, because docc would act on them.
"""
