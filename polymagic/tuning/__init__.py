"""Autotuning: a space of schedules, and a search of it by measurement."""
