"""`berbench doctor`: the free checks, and the live ones that reach real services."""
