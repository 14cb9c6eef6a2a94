"""What all of Pacer stands on: errors, units, addresses, logging and text files."""
