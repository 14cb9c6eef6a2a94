"""The border: gives each UDP packet that leaves a network a new, unlinkable source (PINOT).

The BPF programs in bpf/ do all that is done to packets. This package is their controller.
"""
