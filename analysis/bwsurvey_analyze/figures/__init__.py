"""The charts as PNG, SVG or PDF, rendered by Matplotlib without a browser."""
