"""What jupysweep adds to a trial's Python processes.

A command's interpreter may lack jupysweep, so these modules use only the standard library of Python 3.8, and import
each other relatively. The same holds for `integrations`, and for the `__init__.py` of `trial`, which runs there too.
"""
