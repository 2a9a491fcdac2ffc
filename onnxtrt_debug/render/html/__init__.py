"""Results as web pages: one file each, with no script and nothing to fetch."""
