"""What only the risk index reads and writes."""
