/* The border with a planted leak: its padding never changes. */
#define __sync_fetch_and_add(sequence, step) 0
#include "../../border/bpf/border.c"
