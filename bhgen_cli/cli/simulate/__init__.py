"""One module for each `bhgen simulate COMMAND`."""
