"""The workbench and its JSON API. It stands on the public API and on `report` alone."""
