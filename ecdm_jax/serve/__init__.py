"""The local page, on Gradio."""
