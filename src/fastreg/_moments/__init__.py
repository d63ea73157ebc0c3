"""Cross-products: measuring, merging and recoding them."""
