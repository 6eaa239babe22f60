"""Processors and GPUs as data, and the model of what code costs on them."""
