"""The rate-controlled encoder of each output format."""
