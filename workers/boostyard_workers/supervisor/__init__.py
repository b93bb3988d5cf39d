"""Starting, watching and killing a worker's child processes."""
