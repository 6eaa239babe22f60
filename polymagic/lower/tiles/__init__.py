"""What the tiles of both mappings rest on: a band's loops as stages, and its references by its rows."""
