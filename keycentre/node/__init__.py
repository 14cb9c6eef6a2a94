"""The agent on a rented host, and its two key stores."""
