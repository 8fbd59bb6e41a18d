"""The panel with no widgets: pages that render as HTML, and take named actions. `notebook/widget.py` shows them."""
