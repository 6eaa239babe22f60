"""Other ways to write a loop that the model finds sequential. One is used if more of it is then parallel."""
