"""Pure decisions: a snapshot goes in and a verdict comes out, with no I/O."""
