"""Pacer makes the shape of a tenant's traffic independent of its secrets."""
