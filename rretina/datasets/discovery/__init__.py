"""Internal: finding and pairing files when the user has not said which is which."""
