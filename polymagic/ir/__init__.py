"""The loop IR, which every stage reads or writes, and the passes on it that need no isl."""
