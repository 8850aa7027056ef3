"""Results as files: pictures, JSON, CSV and figures."""
