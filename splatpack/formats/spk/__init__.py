"""The native format, `.spk`."""
