"""What all samplers share: chains, stopping, diagnostics and checkpoints."""
