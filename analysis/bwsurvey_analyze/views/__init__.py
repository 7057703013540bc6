"""Chart content, independent of the renderer. The report and the figures both use it."""
