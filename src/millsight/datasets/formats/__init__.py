"""One module for each label format. `base` has their protocol, and `registry` lists them."""
