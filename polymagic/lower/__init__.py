"""Mappings: a scheduled function as the loop IR that one kind of machine runs."""
