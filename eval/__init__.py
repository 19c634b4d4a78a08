"""Score folders in; metrics and tables out."""
