"""What the client's commands do. `cli.py` declares their options, and loads these only when one is called."""
