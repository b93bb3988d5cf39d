"""The control side of Boostyard: routes, loops, services and tables."""
