"""What the jobs share: the loaded run, the instruction, and the model under inspection."""
