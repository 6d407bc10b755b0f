"""What all work on rows shares: batches, background threads, events, and being stopped."""
