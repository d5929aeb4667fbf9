"""People within a group: what the caller asks for, and what comes back."""
