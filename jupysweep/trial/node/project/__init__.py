"""The project on a node: the folder that an attempt runs in, and what it does with the files there.

`attempt_project.py` is the way in. `node_project.py` has what the attempts of one node share.
"""
