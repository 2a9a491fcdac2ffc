"""The use cases, which the package exports."""
