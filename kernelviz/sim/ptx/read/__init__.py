"""Reading PTX: its parser, its debug information, and what can be learned from its text before it runs."""
