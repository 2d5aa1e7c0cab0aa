"""What an explorer can be opened on, and the controls of each."""
