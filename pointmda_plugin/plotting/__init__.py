"""Every figure. matplotlib is imported on use, and never opens a window."""
