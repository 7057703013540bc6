"""Tables and metrics for other tools."""
