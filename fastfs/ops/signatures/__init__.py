"""The signature model as a whole: its scores, and its training steps."""
