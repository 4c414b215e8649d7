"""The write ledger, approvals, and the people who settle them."""
