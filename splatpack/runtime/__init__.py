"""What every layer stands on: compilation, threads, the memory budget, progress and storage."""
