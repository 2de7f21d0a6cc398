"""Stored models: the file format, `load`, and the migrations from earlier formats."""
