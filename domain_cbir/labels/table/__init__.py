"""Finds the table in a label file, and reads what each of its rows says."""

from domain_cbir.labels.table.body import RowNumber
from domain_cbir.labels.table.rows import LabelTable, Row, read_table

__all__ = ["LabelTable", "Row", "RowNumber", "read_table"]
