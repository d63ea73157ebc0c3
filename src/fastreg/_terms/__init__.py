"""How input columns become features: statistics, encodings and polynomials."""
