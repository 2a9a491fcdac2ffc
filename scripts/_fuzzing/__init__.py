"""The inputs of scripts/fuzz."""
