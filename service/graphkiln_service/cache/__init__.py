"""Where kernels and resident arrays are kept: in memory, then in Redis or on disk."""
