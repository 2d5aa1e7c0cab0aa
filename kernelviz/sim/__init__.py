"""The simulated GPU: one machine, and the engines that run code on it."""
