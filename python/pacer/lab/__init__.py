"""What tests, benchmarks and demos share: namespaces, servers, sites, tunnels and load."""
