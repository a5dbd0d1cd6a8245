"""Search by meaning: a small local embedding model, fused with the keyword ranking.

`bert`, `encoder`, `prepare` and `vectors` need the `hybrid` extra, and are imported only once it is wanted.
"""
