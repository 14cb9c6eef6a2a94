"""Defences, applied to recorded traces."""
