"""Parts of an archive's manifest."""
