"""The concept energy, the mapping energy, and inference over the concept vector c."""
