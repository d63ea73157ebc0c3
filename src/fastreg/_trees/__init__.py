"""Growing and walking regression trees."""
