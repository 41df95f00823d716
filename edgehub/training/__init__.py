"""The training loop that all network families share. Provisional: it may change in any release."""
