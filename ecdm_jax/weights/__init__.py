"""Weight files: finding them, reading their tensors, single-file checkpoints and LoRAs."""
