"""The four speech encoders that THUEE fine-tunes."""
