"""Tells which items the rows of a table name, and which row holds where several name one."""
