"""Result objects and their storage."""
