"""The checkpoint format, its validation and its migrations. docs/training.md describes it."""
