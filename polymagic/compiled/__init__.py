"""A compiled function: its pipeline of stages, the choice of a device, and the path of a call."""
