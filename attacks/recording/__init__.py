"""Making labelled captures: a list of URLs, a client that fetches them, and tcpdump."""
