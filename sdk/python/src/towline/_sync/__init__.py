# Written by generate.py from _async/__init__.py. Edit that file.
"""The clients, and everything that they wait for."""
