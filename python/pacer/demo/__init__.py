"""`pacer demo`: real files through a real tunnel, recorded on the wire."""
