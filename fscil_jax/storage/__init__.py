"""Everything that a run reads back from disk."""
