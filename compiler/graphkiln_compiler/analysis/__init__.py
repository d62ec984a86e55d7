"""Questions that the passes ask about the IR."""
