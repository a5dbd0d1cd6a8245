"""The embedding model of hybrid search: where it comes from, its conversion, and running it.

`bert`, `encoder` and `prepare` need the `hybrid` extra, and are imported only once it is wanted.
"""
