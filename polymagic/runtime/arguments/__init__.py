"""A call's arguments: checking them, viewing their arrays, and copying them."""
