"""The fuzzy detector, with the fuzzy classifier as a second opinion on its candidates."""
