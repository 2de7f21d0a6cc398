"""The attention explorer: its data, its page with a script and a style sheet, and its notebook widget."""
