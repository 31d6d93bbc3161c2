"""OpenUSD, through the `usd-core` package."""
