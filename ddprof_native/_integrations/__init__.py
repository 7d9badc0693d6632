"""What we learn from other libraries, and the few hooks that we put in them."""
