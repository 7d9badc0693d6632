"""Reports, each of which is a Collector that a Profile is replayed into."""
