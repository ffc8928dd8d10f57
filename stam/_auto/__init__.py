"""`stam_auto`: transforms that thread state through the rules."""
