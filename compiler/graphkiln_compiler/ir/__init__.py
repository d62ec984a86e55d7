"""The one IR that every format becomes: typed loops over flat buffers."""
