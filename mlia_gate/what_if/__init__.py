"""`--what-if`: the changes that can be tried by compiling again, and trying them."""
