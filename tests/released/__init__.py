"""What the first release promised. Additions pass these tests; a removal or a change fails them.

The files in data/ describe that release, so they are never brought up to date.
"""
