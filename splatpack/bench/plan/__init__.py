"""What a sweep is to measure: its scenes, and its codecs at each of their settings."""
