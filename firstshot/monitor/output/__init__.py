"""Findings and events as text, JSON, CSV, pictures and a page."""
