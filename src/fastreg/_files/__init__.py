"""Model files: the schema, and a reader for each version."""
