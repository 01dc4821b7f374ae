"""The build: what executes chapters and makes their pages. A chapter calls nothing here but `ocdlib.sweep`.

`notebooks` finds and rewrites notebooks, `runs` executes one or all of them, `sweeps` executes one on a grid of
parameters, and `pages` hands the results to Jupyter Book.
"""
