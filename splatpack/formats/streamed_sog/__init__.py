"""PlayCanvas streamed SOG."""
