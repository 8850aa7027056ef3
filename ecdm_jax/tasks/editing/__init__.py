"""What `intervene` and `impute` share: working on a given picture, at any size."""
