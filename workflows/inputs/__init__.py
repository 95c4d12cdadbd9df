"""What the measurements run on: the real sets, and files made or staged from them."""
