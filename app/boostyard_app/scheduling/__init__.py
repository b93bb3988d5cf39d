"""Deciding how large each job's gang of ranks is, when it starts, and on which workers."""
