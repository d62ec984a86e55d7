"""Worker processes. `pool` and `process` run in the HTTP process, the rest in the workers."""
