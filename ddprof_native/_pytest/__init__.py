"""The parts of the pytest plugin that are loaded only when an option or the marker asks."""
