"""Score folders in; a submission zip out."""
