"""Onion routing over Pacer tunnels, with a flow for each circuit. See Documentation/relay.md."""
