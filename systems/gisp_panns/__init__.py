"""System 3 of the GISP report: a fine-tuned CNN14."""
