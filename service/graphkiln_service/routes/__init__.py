"""The HTTP face: routes parse, call and format."""
