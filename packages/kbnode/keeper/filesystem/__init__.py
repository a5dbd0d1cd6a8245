"""A vault's folders on the node, which guests can change at any time. Used by root and by the sandbox."""
