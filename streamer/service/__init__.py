"""A run as a process: its loop, signals, snapshots, control socket, probes and metrics."""
