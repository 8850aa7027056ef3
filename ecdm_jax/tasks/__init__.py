"""The jobs of a trained run, one file each. They return results and write nothing."""
