"""One module a command: it declares options, calls readers and a model, and writes tables."""
