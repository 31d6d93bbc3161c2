"""Rate control: the price of a bit at which a scene meets its target."""
