"""The compact descriptors of the SIMPLE paper. Each describes a patch as if it were a whole image.

Each function in `registry` takes `pixels` (height, width, 3) and `patches` (patch_count, 4), and returns one descriptor
per patch. The outputs equal those of LIRE, the library of SIMPLE's authors, except for the defects of LIRE that
each module's docstring lists.
"""
