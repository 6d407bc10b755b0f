"""The state database: requests, leases and variables."""
