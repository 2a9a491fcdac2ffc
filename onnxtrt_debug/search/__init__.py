"""Blame, reduction and partition, against any oracle."""
