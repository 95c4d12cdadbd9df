"""One search over several collections, which answers as one collection that held everything would."""
