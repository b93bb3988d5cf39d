"""From the user's files to the rows of one rank.

`planning` reads everything once and fixes a `Plan`. `shards` then streams a rank's own rows.
"""
