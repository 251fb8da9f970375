"""What both model packages need: training runs, saved models, VOC's layout.

They may not import each other, and `sphgeom` has no torch. So this one folder is linked into each
as `_common`, and is built into each one's wheel. It imports itself only by relative names.
"""
