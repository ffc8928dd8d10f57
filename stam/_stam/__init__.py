"""STAM and STAMLite."""
