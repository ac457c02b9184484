"""The settings: declared once, and read into typed values."""
