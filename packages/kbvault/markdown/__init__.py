"""Notes read as Obsidian reads them. Pure functions, linear in the size of the text."""
