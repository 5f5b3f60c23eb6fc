"""C test programs, and what builds them and answers them."""
