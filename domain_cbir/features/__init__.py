"""Pure functions from a picture to a vector, their names, and the profiles that combine them."""
