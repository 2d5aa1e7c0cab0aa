"""Facts about a kernel that the pictures and the controls show."""
