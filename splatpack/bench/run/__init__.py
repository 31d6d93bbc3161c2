"""Running one codec on one scene in a process of its own, scoring the result, and caching the row."""
