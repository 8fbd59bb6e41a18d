"""The hooks for other libraries, one file for each. `trial.startup.hooks` loads a file when its library is imported.

A command's interpreter may lack jupysweep, so these modules use only the standard library of Python 3.8, and import
each other and `trial.startup` relatively. A module never imports its library: it waits for the trial to do so.

Each file's docstring lists what it patches, says why any private name is needed, and gives the versions tested.
"""
