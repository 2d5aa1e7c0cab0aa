"""The scheduler, which decides for both front ends which threads run next."""
