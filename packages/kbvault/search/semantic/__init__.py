"""Search by meaning: a small local embedding model, fused with the keyword ranking.

`vectors` needs the `hybrid` extra, and is imported only once it is wanted.
"""
