"""What Pacer's network services share: HTTPS, a database and certificates."""
