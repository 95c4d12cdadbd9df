"""Looking after a collection: checking it, following its files, exporting from it, and erasing."""
