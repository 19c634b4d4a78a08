"""The Gaussian systems of the GISP report."""
