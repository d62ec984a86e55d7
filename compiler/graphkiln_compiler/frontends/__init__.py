"""One front end per format: parse, validate and translate to the IR."""
