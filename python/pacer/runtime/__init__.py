"""Starts, configures and watches the daemons of one tenant."""
