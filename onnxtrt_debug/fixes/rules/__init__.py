"""The built-in rewrites, one a file. The catalogue finds them by itself."""
