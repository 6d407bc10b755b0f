"""The state database: requests, leases, variables, watermarks, and the index of the store."""
