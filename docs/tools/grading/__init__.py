"""The steps of `assignments.py grade`: read the submissions, flag them, and run them."""
