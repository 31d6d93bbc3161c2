"""How much each parameter of each splat matters to the pictures."""
