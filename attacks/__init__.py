"""The attack harness: traces, classifiers, statistical tests and reports."""
