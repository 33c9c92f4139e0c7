"""Principal components and a support vector machine, for tables."""
