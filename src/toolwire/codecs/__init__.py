"""Values: each codec reads one spelling into JSON text, and writes it back."""
