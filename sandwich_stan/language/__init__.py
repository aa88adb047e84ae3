"""From Stan source to likelihood terms to the derived program."""
