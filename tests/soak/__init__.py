"""A long run of live tunnels under churn, loss, rekeying and restarts."""
