"""One file per pass, each IR to IR."""
