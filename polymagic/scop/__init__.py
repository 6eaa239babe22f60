"""The polyhedral model: regions, domains, accesses, dependences, and the guard of each region."""
