"""Scores for a run: the paper's Table 1, one for each of the other jobs, and those of an ECBM."""
