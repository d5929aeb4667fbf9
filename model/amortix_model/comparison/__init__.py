"""Two training configurations, A and B, compared on paired seeds."""
