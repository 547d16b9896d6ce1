"""Long statistical checks, with thresholds that fail: `make validate`."""
