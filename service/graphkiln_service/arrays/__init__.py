"""The array encodings. They run in the sandboxed execute workers, on shared memory."""
