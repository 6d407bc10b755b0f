"""What is stored, and for how long: purge, erasure, usage, quotas, listing and verification."""
