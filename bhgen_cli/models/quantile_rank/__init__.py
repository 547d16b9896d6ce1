"""Re-ranks association signals with annotations (Liang 2013, chapter 4)."""
