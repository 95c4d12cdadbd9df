"""Self-contained HTML pages, and CSV."""
