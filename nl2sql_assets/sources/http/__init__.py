"""HTTP sub-queries."""
