"""The history of each GPU and node over many surveys."""
