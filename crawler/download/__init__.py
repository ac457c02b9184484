"""The download handlers, the address guard, and the extension that builds what downloads use."""
