"""What any job needs from the machine: jit and devices, hosts, progress, files, checkpoints and the run folder."""
