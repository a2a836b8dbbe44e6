"""Model APIs: the gateway in front of them, their prices, and the ledger of what was spent."""
