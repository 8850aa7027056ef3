"""Results as files: pictures, JSON, CSV, figures and HTML."""
