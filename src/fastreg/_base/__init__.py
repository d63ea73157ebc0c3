"""What any part may use: checks, errors, types and the parameter protocol."""
