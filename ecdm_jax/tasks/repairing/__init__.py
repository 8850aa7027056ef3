"""The parts of a repair: what to mend, what ECDM teaches, and the proof."""
