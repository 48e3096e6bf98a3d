"""The colours of the figures."""

# Orange and blue stay apart under every common colour blindness, and show on white and on near black.
WORSE, BETTER, NEUTRAL = "#dd6420", "#2f86cf", "#929baa"
SERIES = (NEUTRAL, "#6f5bd0", "#e2a52b")
INK = "#757e8d"  # Text that can be read on white and on near black.
