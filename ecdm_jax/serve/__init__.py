"""A local page over a run, on Gradio."""
