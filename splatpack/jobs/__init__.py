"""One module a command: open the inputs, call down, return a report."""
