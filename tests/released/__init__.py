"""What 0.2.0's manual shows, and what it stores. Additions pass these tests; a change fails them.

The files in data/ describe that release, so they change only when another takes its place. Those in
data/0.1.0/ are what the release before it stored, which must still open.
"""
