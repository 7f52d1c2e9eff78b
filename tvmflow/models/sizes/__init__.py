"""`--axis`, and inputs that switch a model: which entries a version gets, and how other sizes reach them.

`axes` finds the axes in the inputs, `study` tests what padding and splitting do, `ladder` chooses the sizes
to compile, and `switch` finds the values to compile.
"""
