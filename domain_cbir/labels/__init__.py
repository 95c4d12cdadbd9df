"""Label files: reading them as users save them, and matching their rows to items."""
