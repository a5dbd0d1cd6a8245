"""YAML edited in place, since a dump would respell the lines that an edit does not concern.

Fleet files, agent programs' settings and notes' properties all go through it.
"""
