"""The only code that uses a private API of a library."""
