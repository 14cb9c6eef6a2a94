"""The experiments of Documentation/attack-results.md, on real traffic through the real daemons."""
