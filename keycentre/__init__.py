"""The key centre: private keys on rented hosts, attested and revocable."""
