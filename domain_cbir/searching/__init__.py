"""Answers queries: reads them, narrows the collection, ranks, and explains."""
