"""Routes for least squares and ridge."""
