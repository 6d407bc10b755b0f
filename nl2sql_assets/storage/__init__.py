"""What is kept of requests: artifacts, the state database, and how long they stay."""
