"""The default for tables: gradient-boosted trees."""
