"""Reports on a model or on an array of scores, and paired comparisons of reports."""
