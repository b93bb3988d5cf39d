"""The offline study that chose the parameter sets of the presets."""
