"""Training. Read `engine` for the loop, and then `train`, which prepares everything that the loop needs."""
