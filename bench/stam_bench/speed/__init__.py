"""`stam-bench speed`: times beside those of peers, as ratios measured side by side."""
